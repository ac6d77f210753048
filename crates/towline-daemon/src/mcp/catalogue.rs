//! The tools: their schemas, their fingerprint, and which code each one calls.

use std::hash::Hasher;
use std::sync::LazyLock;

use rmcp::model::{JsonObject, Tool as Described};
use schemars::JsonSchema;
use serde_json::{Value, json};
use towline_acp::daemon::*;
use towline_model::Failure;

use super::outlet::Outlet;
use super::{sessions, turns};
use crate::Shared;

macro_rules! tools {
    ($($arguments:ident => $work:path $(, $outlet:ident)?;)*) => {
        pub(super) static TOOLS: LazyLock<Vec<Described>> = LazyLock::new(|| vec![$(describe::<$arguments>()),*]);

        pub(super) async fn call(shared: &Shared, tool: &Described, arguments: JsonObject, outlet: Outlet) -> Result<Value, Failure> {
            match &*tool.name {
                $(<$arguments>::NAME => {
                    $(let $outlet = outlet;)?
                    let output: <$arguments as Tool>::Output = Box::pin($work(shared, read(tool, arguments)? $(, $outlet)?)).await?;
                    Ok(json!(output))
                })*
                other => Err(Failure::usage(format_args!("There is no tool {other}"))),
            }
        }
    };
}

tools! {
    NewSession => sessions::create;
    RunPrompt => turns::run, streams;
    WaitForTurn => turns::wait, streams;
    WatchSession => turns::watch, streams;
    CancelSession => turns::cancel;
    ListApprovals => turns::approvals;
    AnswerApproval => turns::answer;
    SetMode => sessions::set_mode;
    SetModel => sessions::set_model;
    SetConfigOption => sessions::set_option;
    SessionStatus => sessions::status;
    ListSessions => sessions::list;
    ShowSession => sessions::show;
    SessionHistory => sessions::history;
    CloseSession => sessions::close;
    ReleaseSession => sessions::release;
    PruneSessions => sessions::prune;
    CallOffCreation => sessions::call_off;
}

fn describe<T: Tool + JsonSchema>() -> Described {
    let (about, mut schema) = towline_model::tools::describe::<T>();
    schema.insert("additionalProperties".into(), false.into());
    Described::new(T::NAME, about, schema)
}

/// An argument that was dropped in silence could be a limit that the caller relies on.
fn read<T: serde::de::DeserializeOwned>(
    tool: &Described,
    arguments: JsonObject,
) -> Result<T, Failure> {
    let known = tool.input_schema.get("properties").unwrap_or(&Value::Null);
    if let Some(unknown) = arguments.keys().find(|key| known.get(key).is_none()) {
        return Err(Failure::usage(format_args!("{} has no argument {unknown:?}", tool.name)));
    }
    serde_path_to_error::deserialize(Value::Object(arguments)).map_err(|problem| {
        Failure::usage(format_args!("Invalid arguments for {}: {problem}", tool.name))
    })
}

/// The release, a `+`, and a fingerprint of the tools' names and schemas.
pub fn version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        let mut tools: Vec<_> = TOOLS
            .iter()
            .map(|tool| json!({"name": tool.name, "inputSchema": *tool.input_schema}))
            .collect();
        tools.sort_by_key(|tool| tool["name"].to_string());
        let mut tools = Value::Array(tools);
        undescribe(&mut tools);
        tools.sort_all_objects();
        let mut hash = fnv::FnvHasher::default();
        hash.write(tools.to_string().as_bytes());
        format!("{}+{:016x}", env!("CARGO_PKG_VERSION"), hash.finish())
    });
    &VERSION
}

fn undescribe(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(undescribe),
        Value::Object(members) => {
            members.retain(|key, value| key != "description" || !value.is_string());
            members.values_mut().for_each(undescribe);
        }
        _ => {}
    }
}
