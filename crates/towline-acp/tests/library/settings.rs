//! Modes, models and options go by what the session advertises.

use serde_json::{Value, json};
use tokio::join;
use towline_acp::{Client, Error, Session};

use crate::fake::{Fake, open, open_as};
use crate::runtime::on_each_runtime;

async fn advertising(settings: Value) -> (Session, Fake) {
    open_as(Client::builder(), json!({}), settings).await
}

fn select(id: &str, category: &str, values: &[&str]) -> Value {
    let options: Value = values.iter().map(|value| json!({"value": value})).collect();
    json!({"id": id, "category": category, "currentValue": values[0], "options": options})
}

fn model(session: &Session) -> String {
    session.settings().models().unwrap().current.unwrap()
}

#[test]
fn a_model_is_chosen_in_the_way_advertised_and_its_id_is_opaque() {
    on_each_runtime(async || {
        let ids = ["first", "a/b", "x[y=z]"];
        let option = json!({"configOptions": [select("brain", "model", &ids)]});
        let listed = ids.map(|id| json!({"modelId": id}));
        let legacy = json!({"models": {"currentModelId": "first", "availableModels": listed}});
        for (settings, method, key) in [
            (option, "session/set_config_option", "value"),
            (legacy, "session/set_model", "modelId"),
        ] {
            let (session, mut agent) = advertising(settings).await;
            session.set_model("first").await.unwrap();
            for id in &ids[1..] {
                let (chosen, params) =
                    join!(session.set_model(id), agent.answer(method, json!({})));
                chosen.unwrap();
                assert_eq!((&params[key], &*model(&session)), (&json!(id), *id));
            }
            let (refused, ()) = join!(session.set_model("first"), agent.refuse(method, -32601));
            std::assert_matches!(refused, Err(Error::Agent { .. }));
            assert_eq!(model(&session), "x[y=z]");
            let unknown = session.set_model("x").await.unwrap_err();
            std::assert_matches!(unknown, Error::UnknownModel { available, .. } if available == ids);
        }
    });
}

#[test]
fn a_session_with_no_models_says_so() {
    on_each_runtime(async || {
        let (session, _agent) = open().await;
        std::assert_matches!(session.set_model("any").await, Err(Error::NoModelControl(_)));
    });
}

#[test]
fn the_mode_follows_both_our_choice_and_the_agents() {
    on_each_runtime(async || {
        let modes = json!({"currentModeId": "a", "availableModes": [{"id": "a"}, {"id": "b"}]});
        let (session, mut agent) = advertising(json!({"modes": modes})).await;
        let mode = || session.settings().modes().unwrap().current.unwrap();
        let (_, params) = join!(session.set_mode("b"), agent.answer("session/set_mode", json!({})));
        assert_eq!((params, &*mode()), (json!({"sessionId": "s", "modeId": "b"}), "b"));
        agent.update(json!({"sessionUpdate": "current_mode_update", "currentModeId": "a"})).await;
        agent.sync().await;
        assert_eq!(mode(), "a");
    });
}

#[test]
fn options_are_sent_in_their_type_and_outlast_a_bare_reply() {
    on_each_runtime(async || {
        let switch = json!({"id": "fast", "type": "boolean", "currentValue": false});
        let options = json!([switch, select("style", "mode", &["ask", "true"])]);
        let (session, mut agent) = advertising(json!({"configOptions": options})).await;
        let method = "session/set_config_option";
        let (_, params) =
            join!(session.set_config_option("fast", "true"), agent.answer(method, json!({})));
        assert_eq!((&params["value"], &params["type"]), (&json!(true), &json!("boolean")));
        let (_, params) = join!(session.set_mode("true"), agent.answer(method, json!(null)));
        assert_eq!(params, json!({"sessionId": "s", "configId": "style", "value": "true"}));
        let options = session.settings().config_options().into_iter();
        let values: Vec<_> = options.map(|option| option.values.current.unwrap()).collect();
        assert_eq!(values, ["true", "true"]);
    });
}
