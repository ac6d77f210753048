//! Known agents that would act without asking are made to ask.

use serde_json::{Value, json};
use tokio::join;
use towline_acp::{Client, Error, Permissions, TurnOptions};

use crate::fake::{connect, named, open_as, prompt_end};
use crate::runtime::on_each_runtime;

const CLAUDE: &str = "@agentclientprotocol/claude-agent-acp";
const CODEX: &str = "@agentclientprotocol/codex-acp";

/// The first is current.
fn modes(ids: &[&str]) -> Value {
    let available: Value = ids.iter().map(|id| json!({"id": id})).collect();
    json!({"modes": {"currentModeId": ids[0], "availableModes": available}})
}

fn denying() -> TurnOptions {
    TurnOptions { permissions: Some(Permissions::deny_all()), ..prompt_end() }
}

#[test]
fn a_known_agent_is_put_in_an_asking_mode_that_it_advertises() {
    on_each_runtime(async || {
        for (name, advertised, switch) in [
            (CLAUDE, ["bypassPermissions", "default"], Some("default")),
            (CODEX, ["agent", "read-only"], Some("read-only")),
            ("gemini-cli", ["yolo", "default"], Some("default")),
            (CLAUDE, ["plan", "default"], None),
            (CODEX, ["agent", "renamed"], None),
            ("stranger", ["yolo", "default"], None),
        ] {
            let (session, mut agent) =
                open_as(Client::builder(), named(name), modes(&advertised)).await;
            let _turn = session.run_with("go", denying());
            if let Some(mode) = switch {
                assert_eq!(agent.answer("session/set_mode", json!({})).await["modeId"], mode);
            }
            agent.expect("session/prompt").await;
        }
    });
}

#[test]
fn an_agent_that_will_not_ask_is_not_prompted() {
    on_each_runtime(async || {
        let (session, mut agent) =
            open_as(Client::builder(), named(CLAUDE), modes(&["auto", "default"])).await;
        let turn = session.run("go");
        agent.refuse("session/set_mode", -32603).await;
        std::assert_matches!(turn.await.unwrap_err().error, Error::Agent { .. });
        agent.sync().await;
    });
}

#[test]
fn a_mode_that_the_user_chose_wins_except_over_deny_all() {
    on_each_runtime(async || {
        let (session, mut agent) =
            open_as(Client::builder(), named(CLAUDE), modes(&["default", "auto"])).await;
        join!(session.set_mode("auto"), agent.answer("session/set_mode", json!({}))).0.unwrap();
        for (options, switch) in
            [(prompt_end(), None), (denying(), Some("default")), (prompt_end(), Some("auto"))]
        {
            let turn = session.run_with("go", options);
            if let Some(mode) = switch {
                assert_eq!(agent.answer("session/set_mode", json!({})).await["modeId"], mode);
            }
            agent.answer("session/prompt", json!({})).await;
            turn.await.unwrap();
        }
    });
}

#[test]
fn claude_is_told_to_ask_before_it_changes_anything() {
    on_each_runtime(async || {
        let (client, mut agent) = connect(Client::builder(), named(CLAUDE)).await;
        let answering = agent.answer("session/new", json!({"sessionId": "s"}));
        let (_, params) = join!(client.new_session(), answering);
        let asked = &params["_meta"]["claudeCode"]["options"]["settings"]["permissions"]["ask"];
        assert_eq!(*asked, json!(["Write", "Edit", "NotebookEdit", "Bash"]));
    });
}
