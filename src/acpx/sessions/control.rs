//! `cancel`, `set-mode` and `set`.

use serde_json::{Value, json};
use towline_acp::RpcError;
use towline_model::Failure;
use towline_session::config::Format;
use towline_session::owner::{Changed, Setting};
use towline_session::store::Head;
use towline_session::{Program, change_setting};

use super::{Target, wait_for, with_ids};
use crate::acpx::args::values::filled;

pub(super) fn cancel(target: &Target<'_>) -> Result<u8, Failure> {
    let head = target.store.find_open(&target.scope.outwards())?;
    head.iter().for_each(|head| target.mention_stranded(head));
    wait_for(async {
        let cancelled = match &head {
            Some(head) => target.files(head).cancel(None).await?,
            None => false,
        };
        let id = head.as_ref().map_or("unknown", |head| &head.acpx_record_id);
        let line = if cancelled { "cancel requested" } else { "nothing to cancel" };
        target.print(
            json!({"action": "cancel_result", "acpxRecordId": id, "cancelled": cancelled}),
            line,
            line,
        )
    })
}

pub(super) fn set(target: &Target<'_>) -> Result<u8, Failure> {
    let word = |what, word: &str| filled(what, word).map_err(Failure::usage);
    let setting = match &target.context.args.words[..] {
        [key, model] if key.trim() == "model" => {
            Setting::Model(word("Config option value", model)?)
        }
        [key, value] => {
            Setting::Option(word("Config option key", key)?, word("Config option value", value)?)
        }
        words => Setting::Mode(word("Mode", &words.concat())?),
    };
    let head = target.nearest()?;
    let owned = target.files(&head).lease_holder().is_some();
    let as_acpx_words_it = |mut failure: Failure| {
        if let Some(reason) = failure.agent_error.as_ref().filter(|_| owned).map(RpcError::reason) {
            failure.detail.get_or_insert_with(|| "QUEUE_CONTROL_REQUEST_FAILED".into());
            if target.context.reporter.format == Format::Quiet {
                failure.message = reason;
            }
        }
        failure
    };
    wait_for(async {
        let Changed { resumed, config_options, .. } =
            change(target, &head, setting.clone()).await.map_err(as_acpx_words_it)?;
        // The ACP session may have been replaced on the way.
        let head = target.files(&head).head()?.unwrap_or(head.clone());
        let (json, quiet, text) = match &setting {
            Setting::Mode(mode) => (
                json!({"action": "mode_set", "modeId": mode, "resumed": resumed}),
                mode,
                format!("mode set: {mode}"),
            ),
            Setting::Model(model) => (
                json!({"action": "model_set", "modelId": model, "resumed": resumed}),
                model,
                format!("model set: {model}"),
            ),
            Setting::Option(key, value) => {
                let options: Vec<Value> = config_options.json().decode().unwrap_or_default();
                let text = format!("config set: {key}={value} ({} options)", options.len());
                let json = json!({"action": "config_set", "configId": key, "value": value, "resumed": resumed, "configOptions": options});
                (json, value, text)
            }
        };
        target.print(with_ids(json, &head, Value::Null), quiet, &text)
    })
}

pub(super) async fn change(
    target: &Target<'_>,
    head: &Head,
    setting: Setting,
) -> Result<Changed, Failure> {
    let changed = change_setting(&target.owner_spec(head), &Program::current()?, setting).await?;
    changed.notices.iter().for_each(|notice| target.context.reporter.notice(notice));
    Ok(changed)
}
