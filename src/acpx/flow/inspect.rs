//! `flow list`, `show`, `validate` and `graph`.

use indexmap::IndexMap;
use serde_json::json;
use towline_acp::json::JsonBuf;
use towline_flow::{Flow, Graph, Runs, Step, Summary};
use towline_model::Failure;
use towline_model::text::inline;
use towline_session::config::Format;

use super::{absolute, compact, fields, indented};
use crate::acpx::args::values;
use crate::acpx::context::Context;
use crate::acpx::show;
use crate::runtime;

pub(super) fn list(context: &Context) -> Result<u8, Failure> {
    let (runs, most) = (
        Runs(context.home.clone()),
        context.args.local.read("--limit", values::limit).unwrap_or(20),
    );
    let read = |id: String| {
        runs.summary(&id).inspect_err(|failure| context.reporter.notice(&failure.message)).ok()
    };
    let found: Vec<Summary> = runs
        .ids()
        .into_iter()
        .filter_map(read)
        .take(most.try_into().unwrap_or(usize::MAX))
        .collect();
    let line = |Summary { live, .. }: &Summary| {
        let about = [&live.run_title, &live.status_detail]
            .into_iter()
            .flatten()
            .map(|text| inline(text, 80));
        format!(
            "{}\t{}\t{}\n",
            live.run_id,
            live.status.name(),
            about.collect::<Vec<_>>().join(" · ")
        )
    };
    show(&match context.reporter.format {
        Format::Json => compact(&found),
        Format::Quiet => found.iter().map(|run| format!("{}\n", run.live.run_id)).collect(),
        Format::Text if found.is_empty() => "No runs\n".into(),
        Format::Text => found.iter().map(line).collect(),
    })
}

pub(super) fn show_run(context: &Context, word: &str) -> Result<u8, Failure> {
    let runs = Runs(context.home.clone());
    let id = runs.find(word)?;
    let (Summary { live, run_dir }, state) = (runs.summary(&id)?, runs.state(&id)?);
    let (status, folder) = (live.status.name(), run_dir.to_string_lossy());
    show(&match context.reporter.format {
        Format::Quiet => format!("{status}\n"),
        Format::Json => {
            let mut members: IndexMap<_, _> =
                state.json().members().map(|(key, value)| (key, value.to_buf())).collect();
            members.extend([("status", JsonBuf::of(&status)), ("runDir", JsonBuf::of(&folder))]);
            compact(&members)
        }
        Format::Text => {
            let about = fields([
                ("runId", Some(&id)),
                ("flow", Some(&live.flow_name)),
                ("title", live.run_title.as_deref()),
                ("status", Some(&status)),
                ("runDir", Some(&folder)),
                ("statusDetail", live.status_detail.as_deref()),
                ("waitingOn", live.waiting_on.as_deref()),
            ]);
            let steps = state.json().get("steps").items().filter_map(|step| step.decode()).map(
                |step: Step| {
                    let error = step
                        .error
                        .as_ref()
                        .map_or_default(|error| format!("\t{}", inline(error, 160)));
                    format!(
                        "  {}\t{}\t{} ms{error}\n",
                        inline(&step.attempt_id, 80),
                        step.outcome.name(),
                        step.duration_ms()
                    )
                },
            );
            format!(
                "{about}steps:\n{}{}",
                steps.collect::<String>(),
                indented(&state.json().get("outputs"))
            )
        }
    })
}

fn examine(
    context: &Context,
    file: &str,
    describe: impl FnOnce(&Graph) -> Result<String, Failure>,
) -> Result<u8, Failure> {
    let loading = async {
        let flow = Flow::load(&context.home, &absolute(file)?).await?;
        let described = describe(&flow.graph);
        flow.stop().await;
        described
    };
    show(&runtime::run_guarded(loading).map_err(Failure::runtime)??)
}

pub(super) fn validate(context: &Context, file: &str) -> Result<u8, Failure> {
    examine(context, file, |graph| {
        let unreachable = graph.examine()?;
        unreachable
            .iter()
            .for_each(|node| context.reporter.notice(&format!("no edge leads to {node}")));
        Ok(match context.reporter.format {
            Format::Json => compact(
                &json!({"action": "flow_valid", "flowName": graph.name, "unreachable": unreachable}),
            ),
            Format::Quiet => String::new(),
            Format::Text => format!("{} is valid\n", graph.name),
        })
    })
}

pub(super) fn graph(context: &Context, file: &str) -> Result<u8, Failure> {
    examine(context, file, |graph| Ok(graph.mermaid()))
}
