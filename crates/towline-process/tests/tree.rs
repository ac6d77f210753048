//! Real process trees, each trying to outlive its owner in a different way.
#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStdout;
use towline_process::{ProcessTree, SpawnError};

const GRACE: Duration = Duration::from_millis(50);

/// Runs `script` until it prints a line. The pipe ends only when every process holding it has.
async fn started(script: &str) -> (ProcessTree, BufReader<ChildStdout>) {
    let mut command = Command::new("sh");
    command.args(["-c", script]).stdin(Stdio::null());
    let (tree, output) = ProcessTree::spawn_merged(command).unwrap();
    let mut output = BufReader::new(output);
    let mut line = String::new();
    output.read_line(&mut line).await.unwrap();
    assert_eq!(line, "up\n");
    (tree, output)
}

async fn rest(mut output: BufReader<ChildStdout>) -> String {
    let mut text = String::new();
    let reading = tokio::time::timeout(Duration::from_secs(20), output.read_to_string(&mut text));
    reading.await.expect("a process still holds the pipe").unwrap();
    text
}

#[tokio::test]
async fn stop_reaches_every_kind_of_runaway() {
    let linger = "sh -c 'trap \"\" TERM; echo up; exec sleep 600'";
    for script in [
        format!("{linger}; :"),
        format!("{linger} &"),
        format!("setsid {linger} &"),
        format!("env -i {linger} &"),
        format!("env -i setsid {linger} & wait"),
    ] {
        let (tree, output) = started(&script).await;
        tree.stop(GRACE).await;
        assert_eq!(rest(output).await, "", "{script}");
    }
}

#[tokio::test]
async fn stop_asks_before_it_kills() {
    let (tree, output) = started("trap 'echo bye; exit 7' TERM; echo up; sleep 600 & wait").await;
    assert_eq!(tree.stop(Duration::from_secs(20)).await.code, Some(7));
    assert_eq!(rest(output).await, "bye\n");
}

#[tokio::test]
async fn dropping_a_tree_kills_it_and_no_other() {
    let (kept, _kept_output) = started("echo up; exec sleep 600").await;
    let (dropped, output) = started("setsid sleep 600 & echo up; wait").await;
    drop(dropped);
    assert_eq!(rest(output).await, "");
    assert_eq!(kept.exit(), None);
    assert_eq!(kept.stop(GRACE).await.to_string(), "exit=null, signal=SIGTERM");
}

#[tokio::test]
async fn a_failed_start_says_what_is_missing() {
    let spawn = |program: &str, dir: &str| {
        let mut command = Command::new(program);
        command.current_dir(dir);
        ProcessTree::spawn(command).unwrap_err()
    };
    std::assert_matches!(spawn("no-such-program", "/"), SpawnError::NoProgram(_));
    std::assert_matches!(spawn("true", "/no/such/folder"), SpawnError::NoDirectory(_));
    std::assert_matches!(spawn("true", "/dev/null"), SpawnError::NotADirectory(_));
}
