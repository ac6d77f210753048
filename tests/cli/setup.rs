//! `agents`, `doctor`, `completions` and `man`.

use serde_json::{Value, json};

use crate::sandbox::{ACPX, AGENT, Sandbox};

fn agent(sandbox: &Sandbox, name: &str) -> Value {
    sandbox
        .tow_json(&["agents"])
        .as_array()
        .unwrap()
        .iter()
        .find(|agent| agent["name"] == name)
        .unwrap()
        .clone()
}

#[test]
fn an_installed_adapter_is_started_directly_and_keeps_its_sessions() {
    let sandbox = Sandbox::new();
    sandbox.program("npx", &format!("echo >> npx-ran; exec {AGENT}"));
    let npm = format!(
        r#"test -e "$HOME/offline" && echo 'no network' >&2 && exit 1
mkdir -p node_modules/pi-acp node_modules/.bin
echo '{{"version": "0.0.33", "bin": {{"pi-acp": "main.js"}}}}' > node_modules/pi-acp/package.json
ln -s "$(command -v {AGENT})" node_modules/.bin/pi-acp"#
    );
    sandbox.program("npm", &npm);
    let acpx = |args: &[&str]| {
        sandbox
            .execute(&mut sandbox.command(ACPX, &[&["--format", "quiet", "pi"], args].concat()))
            .stdout
    };
    acpx(&["sessions", "new"]);
    assert_eq!(agent(&sandbox, "pi")["status"], "npx");

    assert_eq!(sandbox.tow(&["agents", "install", "pi"]), "installed pi 0.0.33");
    sandbox.write("../home/offline", "");
    assert!(sandbox.towline(&["agents", "install", "pi"]).stderr.contains("no network"));
    assert_eq!(agent(&sandbox, "pi")["version"], "0.0.33");
    assert!(acpx(&["state"]).contains("sess-1"));
    assert_eq!(std::fs::read_to_string(sandbox.path("npx-ran")).unwrap(), "\n");
    assert_eq!(sandbox.towline(&["agents", "install", "goose"]).code, Some(2));
}

#[test]
fn models_modes_and_efforts_are_shown_and_nothing_is_stored() {
    let sandbox = Sandbox::new();
    sandbox.agent_flags(&["--config", "--modes", "--caps=fork,steer"]);
    let offers = sandbox.tow_json(&["agents", "models", AGENT]);
    assert_eq!(offers["models"][0], json!({"id": "small", "name": "Small", "current": true}));
    assert_eq!(
        (&offers["modes"][1]["id"], &offers["efforts"][1]["id"]),
        (&json!("plan"), &json!("high"))
    );
    assert_eq!(offers["abilities"], json!(["fork", "steer"]));
    assert_eq!(sandbox.tow_json(&["ps", "--all"]), json!([]));
    sandbox.await_no_processes();
}

#[test]
fn the_doctor_names_each_problem_and_its_fix() {
    let sandbox = Sandbox::new();
    assert!(sandbox.tow(&["doctor", AGENT]).contains("starts and opens a session"));
    sandbox
        .write(sandbox.stored("config.json"), r#"{"agents": {"mine": {"command": "not-there"}}}"#);
    sandbox.write(sandbox.stored("sessions/torn.json"), "{");
    sandbox.agent_flags(&["--need-auth"]);
    let ran = sandbox.towline(&["doctor", AGENT, "--json"]);
    let findings: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap();
    let problems: Vec<_> = findings
        .iter()
        .filter(|f| f["level"] == "problem" && f["fix"].is_string())
        .map(|f| &f["check"])
        .collect();
    assert_eq!((ran.code, json!(problems)), (Some(1), json!(["agents", "sessions", "agent"])));
    sandbox.write(sandbox.stored("config.json"), "{,}");
    assert!(
        sandbox.towline(&["doctor"]).stdout.contains("Invalid JSON in /home/.acpx/config.json")
    );
}

#[test]
fn completions_are_a_script_that_the_shell_takes() {
    let sandbox = Sandbox::new();
    let script = "source <(towline completions bash); complete -p towline";
    assert!(
        sandbox
            .execute(&mut sandbox.command("bash", &["-c", script]))
            .stdout
            .contains("-F _towline")
    );
}

#[test]
fn every_program_and_command_has_a_man_page() {
    let sandbox = Sandbox::new();
    sandbox.tow(&["man", "pages"]);
    for (page, words) in [
        ("towline-run", "detach"),
        ("acpx", r"approve\-all"),
        ("acpx-flow-resume", "force"),
        ("acpxd", "stdio"),
        ("acp-spawn-run", "prompt"),
    ] {
        let text = std::fs::read_to_string(sandbox.path(&format!("pages/{page}.1"))).unwrap();
        assert!(text.contains(words), "{text}");
    }
}
