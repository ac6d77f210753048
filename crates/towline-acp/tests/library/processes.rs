//! Agents as real processes: their pipes, their environment and their end.

use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, getpgid};
use towline_acp::process::SpawnError;
use towline_acp::{Builder, Client, Error, Session, Update};

use crate::fake::prompt_end;
use crate::runtime::on_threads;

const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/library/agent.mjs");

/// Runs `line` in a shell, in which `agent` is the test agent.
async fn launch(builder: Builder, line: &str) -> Session {
    let script = format!("agent() {{ node \"$0\" \"$@\"; }}; {line}");
    let argv = ["sh", "-c", &script, AGENT].map(String::from).to_vec();
    builder.launch(argv).await.unwrap().new_session().await.unwrap()
}

async fn evaluate(session: &Session, code: &str) -> String {
    session.run_with(format!("say({code})"), prompt_end()).await.unwrap().text
}

pub(crate) fn is_running(pid: &str) -> bool {
    let state = match std::fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(stat) => stat.rsplit(") ").next().unwrap().into(),
        Err(_) if cfg!(target_os = "linux") => Vec::new(),
        Err(_) => Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout,
    };
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

/// Runs the calling test again in a process that has only these variables, since threads share
/// theirs.
fn in_environment(variables: &[(&str, &str)], test: impl Future<Output = ()>) {
    const MARKER: &str = "TOWLINE_TEST_CHILD";
    if std::env::var_os(MARKER).is_some() {
        return on_threads(test);
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env_clear().env(MARKER, "1");
    again.env("PATH", std::env::var_os("PATH").unwrap()).envs(variables.iter().copied());
    let report = String::from_utf8(again.output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}

#[test]
fn a_flood_on_stderr_holds_nothing_up() {
    on_threads(async {
        let line = "yes | head -c 1048576 >&2; echo last >&2; echo Migrating...; agent";
        let session = launch(Client::builder(), line).await;
        assert_eq!(evaluate(&session, "1 + 1").await, "2");
        let ending = session.client().close().await;
        assert!(ending.stderr.contains("y\nlast\n") && ending.stderr.len() <= 8192);
        assert_eq!(ending.noise, "Migrating...\n");
    });
}

#[test]
fn a_prompt_too_long_for_an_argument_arrives() {
    on_threads(async {
        let session = launch(Client::builder(), "agent").await;
        let code = format!("'{}'.length", "x".repeat(1 << 20));
        assert_eq!(evaluate(&session, &code).await, "1048576");
    });
}

#[test]
fn death_is_reported_with_status_and_stderr_though_a_child_holds_the_pipes() {
    on_threads(async {
        for before in ["", "spawn('sleep', ['600'], { stdio: 'inherit' }); "] {
            let session = launch(Client::builder(), "agent").await;
            let dying = "say('so far'); writeSync(2, 'boom'); process.exit(3)";
            let failed = session.run(format!("{before}{dying}")).await.unwrap_err();
            assert_eq!(failed.partial.text, "so far");
            assert!(failed.to_string().ends_with("(exit=3, signal=null): boom"), "{failed}");
        }
    });
}

#[test]
fn closing_ends_a_wrapped_agent_that_ignores_all_and_its_children() {
    on_threads(async {
        let builder = Client::builder().stop_grace(Duration::from_millis(100));
        let session = launch(builder, "agent; :").await;
        let mut turn = session.run(
            "process.on('SIGTERM', () => {});
             const child = spawn('sleep', ['600'], { detached: true });
             say(`${process.pid} ${child.pid}`);
             Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)",
        );
        let Some(Update::Text(pids)) = turn.next().await else { panic!() };
        assert!(pids.split(' ').all(is_running));
        assert!(session.client().close().await.stopped);
        assert!(!pids.split(' ').any(is_running));
        std::assert_matches!(turn.await.unwrap_err().error, Error::Disconnected(_));
    });
}

#[test]
fn dropping_the_client_kills_the_agent() {
    on_threads(async {
        let session = launch(Client::builder(), "agent; sleep 600").await;
        let shell = session.client().pid().unwrap().to_string();
        assert!(is_running(&shell));
        drop(session);
        // No event tells of the end of a process that we no longer hold.
        while is_running(&shell) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    });
}

#[test]
fn the_agent_is_outside_our_process_group() {
    on_threads(async {
        let session = launch(Client::builder(), "agent").await;
        let agent = Pid::from_raw(evaluate(&session, "process.pid").await.parse().unwrap());
        assert_ne!(getpgid(agent).unwrap(), getpgid(None).unwrap());
    });
}

#[test]
fn a_failed_start_says_whether_the_program_or_the_directory_is_missing() {
    on_threads(async {
        let error = Client::builder().launch("no-such-agent --acp").await.unwrap_err();
        std::assert_matches!(error, Error::Spawn { source: SpawnError::NoProgram(_), .. });
        let parent = tempfile::tempdir().unwrap();
        let error = Client::builder().cwd(parent.path().join("no")).launch("sh").await.unwrap_err();
        std::assert_matches!(error, Error::Spawn { source: SpawnError::NoDirectory(_), .. });
    });
}

#[test]
fn the_agent_gets_our_environment_without_markers_and_blocked_names() {
    let ours = [("CLAUDECODE", "1"), ("T_KEPT", "1"), ("T_SECRET_A", "1"), ("T_TOKEN", "1")];
    in_environment(&ours, async {
        let builder = Client::builder().block_env("T_SECRET*").block_env("T_TOKEN");
        let session = launch(builder.env("T_ADDED", "1"), "agent").await;
        let code = "Object.keys(process.env).filter((name) => /^(T_|CLAUDE)/.test(name)).sort()";
        assert_eq!(evaluate(&session, code).await, r#"["T_ADDED","T_KEPT"]"#);
    });
}

#[test]
fn an_ambient_key_is_no_reason_to_authenticate() {
    in_environment(&[("OPENAI_API_KEY", "ambient")], async {
        let session = launch(Client::builder(), "agent openai-api-key OPENAI_API_KEY").await;
        assert_eq!(evaluate(&session, "logins").await, "[]");
    });
}

const SEEN: &str = "[process.env.A_KEY, JSON.stringify(process.env).includes('hush'), logins]";

#[test]
fn a_credential_reaches_only_an_agent_that_advertises_its_method() {
    in_environment(&[], async {
        for (line, seen) in [
            ("agent other a-key", r#"["hush",true,[{"methodId":"a-key"}]]"#),
            ("agent other", "[null,false,[]]"),
        ] {
            let session = launch(Client::builder().credential("a-key", "hush"), line).await;
            assert_eq!(evaluate(&session, SEEN).await, seen);
        }
    });
}

#[test]
fn a_credential_takes_the_place_of_a_blocked_variable() {
    in_environment(&[("A_KEY", "ambient")], async {
        let builder = Client::builder().block_env("A_KEY").credential("a-key", "hush");
        let session = launch(builder, "agent a-key").await;
        assert_eq!(evaluate(&session, SEEN).await, r#"["hush",true,[{"methodId":"a-key"}]]"#);
    });
}
