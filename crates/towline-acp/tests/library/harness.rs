//! An agent written with the harness answers every request, and truthfully.

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use towline_acp::agent::{self, Agent, Result, Session};
use towline_acp::schema::{
    AvailableCommand, PromptRequest, PromptResponse, SessionId, StopReason, ToolCall,
};
use towline_acp::{Client, Permissions, RpcError};

use crate::fake::Fake;
use crate::runtime::on_each_runtime;

/// Does what its prompt says.
pub(crate) struct Obedient;

impl Agent for Obedient {
    async fn prompt(&self, request: PromptRequest, session: Session) -> Result<PromptResponse> {
        match agent::prompt_text(&request).as_str() {
            "panic" => panic!("on purpose"),
            "wait" => session.cancelled().await,
            "fail once cancelled" => {
                session.cancelled().await;
                return Err(RpcError::internal("interrupted"));
            }
            "flood" => {
                while !session.is_cancelled() {
                    session.text("more").await?;
                }
            }
            "ask" => session.text(session.ask(ToolCall::new("t", "Do")).await?.to_string()).await?,
            text => session.text(text).await?,
        }
        Ok(PromptResponse::new(StopReason::EndTurn))
    }

    fn available_commands(&self, _: &SessionId) -> Vec<AvailableCommand> {
        vec![AvailableCommand::new("ask", "Ask first")]
    }
}

fn serve() -> Fake {
    let (near, (reader, writer)) = agent::pair();
    tokio::spawn(agent::serve(Obedient, reader, writer));
    Fake::new(near)
}

fn prompt(text: &str) -> Value {
    json!({"sessionId": "s", "prompt": [{"type": "text", "text": text}]})
}

async fn cancel(client: &mut Fake, session: &str) {
    client.send(json!({"method": "session/cancel", "params": {"sessionId": session}})).await;
}

async fn stop_reason(client: &mut Fake) -> Value {
    loop {
        let mut frame = client.next().await;
        if frame["method"].is_null() {
            return frame["result"]["stopReason"].take();
        }
    }
}

#[test]
fn methods_that_are_not_implemented_are_not_found() {
    on_each_runtime(async || {
        let mut client = serve();
        let params = json!({
            "cwd": "/", "mcpServers": [], "methodId": "m", "modeId": "m", "modelId": "m",
            "configId": "c", "value": "v",
        });
        let of_sessions =
            ["load", "resume", "fork", "list", "set_mode", "set_model", "set_config_option"];
        let others = ["authenticate", "_vendor/x"].map(String::from);
        for method in of_sessions.map(|name| format!("session/{name}")).into_iter().chain(others) {
            let response = client.call(&method, params.clone()).await;
            assert_eq!(response["error"]["code"], -32601, "{response}");
        }
        assert_eq!(client.call("session/close", json!({})).await["result"], json!({}));
    });
}

#[test]
fn sessions_get_ids_of_their_own_by_default() {
    on_each_runtime(async || {
        let client = Client::builder().embed(Obedient).await.unwrap();
        let (first, second) = tokio::try_join!(client.new_session(), client.new_session()).unwrap();
        assert_ne!(first.id(), second.id());
    });
}

#[test]
fn commands_are_announced_after_the_id_of_their_session() {
    on_each_runtime(async || {
        let mut client = serve();
        client.call("session/new", json!({"cwd": "/", "mcpServers": []})).await;
        let update = &client.expect("session/update").await["params"]["update"];
        assert_eq!(update["availableCommands"][0]["name"], "ask");
    });
}

#[test]
fn a_handler_may_await_the_client() {
    on_each_runtime(async || {
        for (permissions, said) in
            [(Permissions::approve_all(), "true"), (Permissions::deny_all(), "false")]
        {
            let client = Client::builder().permissions(permissions).embed(Obedient).await.unwrap();
            let session = client.new_session().await.unwrap();
            assert_eq!(session.run("ask").await.unwrap().text, said);
        }
    });
}

#[test]
fn only_the_selected_allow_option_is_a_yes() {
    on_each_runtime(async || {
        for result in [
            json!(null),
            json!({"outcome": {"outcome": "cancelled", "optionId": "allow"}}),
            json!({"outcome": {"outcome": "selected", "optionId": "invented"}}),
        ] {
            let mut client = serve();
            client.request("session/prompt", prompt("ask")).await;
            client.answer("session/request_permission", result).await;
            assert_eq!(client.next().await["params"]["update"]["content"]["text"], "false");
        }
    });
}

#[test]
fn a_cancel_right_behind_a_prompt_ends_that_turn_alone() {
    on_each_runtime(async || {
        let mut client = serve();
        for text in ["wait", "fail once cancelled", "flood", "ask"] {
            client.request("session/prompt", prompt(text)).await;
            cancel(&mut client, "s").await;
            assert_eq!(stop_reason(&mut client).await, "cancelled", "{text}");
        }
        cancel(&mut client, "s").await;
        client.request("session/prompt", prompt("ask")).await;
        let question = client.expect("session/request_permission").await;
        cancel(&mut client, "another").await;
        client.reply(&question, json!({})).await;
        assert_eq!(stop_reason(&mut client).await, "end_turn");
    });
}

#[test]
fn a_turn_cut_short_by_the_end_of_input_is_no_success() {
    on_each_runtime(async || {
        for (text, reason) in [("wait", "cancelled"), ("flood", "cancelled"), ("hi", "end_turn")] {
            let mut client = serve();
            client.request("session/prompt", prompt(text)).await;
            client.output.shutdown().await.unwrap();
            assert_eq!(stop_reason(&mut client).await, reason, "{text}");
        }
    });
}

#[test]
fn a_handler_that_panics_still_answers() {
    on_each_runtime(async || {
        let mut client = serve();
        assert_eq!(client.call("session/prompt", prompt("panic")).await["error"]["code"], -32603);
        client.request("session/prompt", prompt("hi")).await;
        assert_eq!(stop_reason(&mut client).await, "end_turn");
    });
}

#[test]
fn bad_parameters_fail_their_request_alone() {
    on_each_runtime(async || {
        let mut client = serve();
        for method in ["initialize", "session/new", "session/prompt", "session/set_model"] {
            for params in [json!(null), json!(7), json!({"cwd": 1, "prompt": 1})] {
                client.write("not JSON\n").await;
                client.send(json!({"id": 1, "method": method, "params": params})).await;
                assert_eq!(client.next().await["error"]["code"], -32602, "{method} {params}");
            }
        }
    });
}
