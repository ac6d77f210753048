//! The homes that `run` gives its agents.

use std::fs;
use std::path::PathBuf;

use crate::sandbox::{AGENT, Sandbox, kill};

fn variable(sandbox: &Sandbox, session: &str, name: &str) -> PathBuf {
    let said = sandbox.ask(session, &format!("env {name}")).stdout;
    // What is printed has the sandbox's own path taken out.
    sandbox.path("..").join(said.trim().split_once("=/").unwrap().1)
}

#[test]
fn each_has_a_home_that_lasts_with_the_users_settings_and_sign_in() {
    let sandbox = Sandbox::new();
    sandbox.program("openclaw", &format!("exec {AGENT}"));
    for (name, text) in [
        (".openclaw/openclaw.json", "{}"),
        (".openclaw/credentials/key", "k"),
        (".codex/auth.json", "a"),
        (".codex/history.jsonl", "h"),
    ] {
        sandbox.write(format!("../home/{name}"), text);
    }
    for name in ["a", "b"] {
        sandbox.tow(&["run", "openclaw", "--detach", "--name", name]);
    }
    sandbox.tow(&["run", "custom", "--detach", "--name", "c", "--", AGENT]);
    let homes = ["a", "b", "c"].map(|name| variable(&sandbox, name, "OPENCLAW_STATE_DIR"));
    for home in &homes {
        assert!(fs::File::create_new(home.join("state")).is_ok(), "{home:?} is shared");
        assert_eq!(fs::read_to_string(home.join("credentials/key")).unwrap(), "k");
        fs::write(home.join("openclaw.json"), "changed").unwrap();
    }
    assert_eq!(fs::read_to_string(sandbox.path("../home/.openclaw/openclaw.json")).unwrap(), "{}");
    let codex = variable(&sandbox, "c", "CODEX_HOME");
    assert!(codex.join("auth.json").is_symlink() && !codex.join("history.jsonl").exists());
    assert!(codex.starts_with(variable(&sandbox, "c", "TOWLINE_INSTANCE_HOME")));

    kill(&sandbox.row_when("a", "idle")["ownerPid"]);
    assert!(variable(&sandbox, "a", "OPENCLAW_STATE_DIR").join("state").exists());
}
