//! `terminal/*` runs what was approved, and nothing outlives its session.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;
use towline_acp::{Client, Permissions, Rules, Session};

use crate::fake::{Fake, open_with};
use crate::processes::is_running;
use crate::runtime::on_threads;

async fn open_in(cwd: &Path, permissions: Permissions) -> (Session, Fake) {
    open_with(Client::builder().cwd(cwd).permissions(permissions)).await
}

/// The result of `terminal/output` once the command has ended; null if it was not started.
async fn run(agent: &mut Fake, params: Value) -> Value {
    let terminal = agent.call("terminal/create", params).await["result"].take();
    if terminal.is_null() {
        return terminal;
    }
    agent.call("terminal/wait_for_exit", terminal.clone()).await;
    agent.call("terminal/output", terminal).await["result"].take()
}

#[test]
fn a_shell_is_used_only_with_no_arguments_and_no_such_program() {
    on_threads(async {
        let cwd = tempdir().unwrap();
        let spaced = cwd.path().join("my tools; really");
        std::fs::create_dir(&spaced).unwrap();
        std::os::unix::fs::symlink("/bin/pwd", spaced.join("pwd")).unwrap();
        let here = format!("{}\n", cwd.path().canonicalize().unwrap().display());
        let (_session, mut agent) = open_in(cwd.path(), Permissions::approve_all()).await;
        for (params, output) in [
            (json!({"command": "no-such-program-anywhere"}), None),
            (json!({"command": "echo a", "args": ["b"]}), None),
            (json!({"command": "echo a && echo b"}), Some("a\nb\n")),
            (json!({"command": "echo a", "args": []}), Some("a\n")),
            (json!({"command": "echo", "args": ["$HOME;", "*"]}), Some("$HOME; *\n")),
            (json!({"command": spaced.join("pwd")}), Some(&here)),
        ] {
            assert_eq!(
                run(&mut agent, params.clone()).await["output"].as_str(),
                output,
                "{params}"
            );
        }
    });
}

#[test]
fn output_is_cut_at_a_character_and_the_status_is_kept() {
    on_threads(async {
        let cwd = tempdir().unwrap();
        let (_session, mut agent) = open_in(cwd.path(), Permissions::approve_all()).await;
        let params = json!({"command": "printf aéé >&2; exit 3", "outputByteLimit": 3});
        let status = json!({"exitCode": 3, "signal": null});
        assert_eq!(
            run(&mut agent, params).await,
            json!({"output": "é", "truncated": true, "exitStatus": status})
        );
    });
}

#[test]
fn modes_and_rules_govern_terminals() {
    on_threads(async {
        let cwd = tempdir().unwrap();
        let (_session, mut agent) = open_in(cwd.path(), Permissions::default()).await;
        assert!(run(&mut agent, json!({"command": "touch made"})).await.is_null());

        let permissions = Permissions::deny_all().rules(Rules::default().approve("echo"));
        let (_session, mut agent) = open_in(cwd.path(), permissions).await;
        assert_eq!(run(&mut agent, json!({"command": "echo hi"})).await["output"], "hi\n");
        for params in [
            json!({"command": "echo hi; touch made"}),
            json!({"command": "echo", "env": [{"name": "PATH", "value": "."}]}),
            json!({"command": "touch", "args": ["made"], "name": "echo"}),
            json!({"command": "echo:/../tool"}),
            json!({"command": "echo /../tool", "args": ["made"]}),
        ] {
            let error = &agent.call("terminal/create", params.clone()).await["error"];
            assert_eq!(
                error["data"]["details"], "Permission denied for terminal/create",
                "{params}"
            );
        }
        assert!(!cwd.path().join("made").exists());
    });
}

#[test]
fn closing_a_session_ends_what_its_terminals_left_running() {
    on_threads(async {
        let cwd = tempdir().unwrap();
        let (session, mut agent) = open_in(cwd.path(), Permissions::approve_all()).await;
        let result = run(&mut agent, json!({"command": "sleep 600 & echo $!"})).await;
        let pid = result["output"].as_str().unwrap().trim();
        assert!(is_running(pid));
        session.close().await.unwrap();
        assert!(!is_running(pid));
    });
}
