//! `flow run` and `flow resume`.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use towline_acp::json::JsonBuf;
use towline_flow::{Ended, Flow, Origin, Runs, Settings, Status};
use towline_model::Failure;
use towline_process::Interrupts;
use towline_session::config::Format;
use towline_session::owner::{Job, OwnerSpec};
use towline_session::{Home, Host, text_file};

use super::progress::Lines;
use super::{absolute, compact, fields, indented};
use crate::acpx::args::{Args, values};
use crate::acpx::ask::Person;
use crate::acpx::context::Context;
use crate::acpx::show;
use crate::exit::{INTERRUPTED, cannot_print};
use crate::{console, runtime};

const LARGEST_INPUT: u64 = 64 << 20;
const MODES: [&str; 3] = ["--approve-all", "--approve-reads", "--deny-all"];
const POLICIES: [&str; 2] = ["--policy", "--permission-policy"];
/// They are about one command's output, and not about the run.
const PASSING: [&str; 3] = ["--format", "--json-strict", "--verbose"];
/// The options of `flow run` itself that a resumed run keeps.
const LASTING: [&str; 2] = ["--default-agent", "--max-steps"];

fn input(context: &Context) -> Result<Option<JsonBuf>, Failure> {
    let given = |flag| context.args.local.get(flag).filter(|value| !value.is_empty());
    let (flag, text) = match (given("--input-json"), given("--input-file")) {
        (Some(_), Some(_)) => {
            return Err(Failure::usage("Use only one of --input-json or --input-file"));
        }
        (Some(text), None) => ("--input-json", text.to_owned()),
        (None, Some(path)) => {
            let read = match path {
                "-" => text_file::read(std::io::stdin(), LARGEST_INPUT),
                path => text_file::read_file(path.as_ref(), LARGEST_INPUT),
            };
            match read
                .map_err(|error| Failure::runtime(format_args!("Cannot read {path}: {error}")))?
            {
                read if read.damaged => {
                    return Err(Failure::usage(format_args!(
                        "{path} is not UTF-8 text; save it as UTF-8"
                    )));
                }
                read => ("--input-file", read.text),
            }
        }
        (None, None) => return Ok(None),
    };
    serde_json::from_str(&text).map(Some).map_err(|problem| {
        Failure::usage(format_args!("{flag} must contain valid JSON: {problem}"))
    })
}

pub(super) fn start(context: &Context, file: &str) -> Result<u8, Failure> {
    let input = input(context)?.unwrap_or_else(|| JsonBuf::of(&serde_json::Map::new()));
    let global = context.args.global.as_words().filter(|words| !PASSING.contains(&&*words[0]));
    let options = global
        .chain(context.args.local.as_words().filter(|words| LASTING.contains(&&*words[0])))
        .collect();
    let origin = Origin { flow: absolute(file)?, directory: absolute(".")?, options };
    attend(context, &origin.flow.clone(), async |flow, settings| {
        flow.run(input, origin, settings).await
    })
}

/// Goes to the directory that the run was started in, and gives it the options that it had, unless `args` have others.
pub(in crate::acpx) fn as_first_started(args: Args) -> Result<Args, Failure> {
    let runs = Runs(Home::find().map_err(Failure::runtime)?);
    let Origin { directory, options, .. } =
        runs.origin(&runs.find(args.words.first().map_or("", |word| word))?)?;
    let is_replaced = |long: &str| {
        [&MODES[..], &POLICIES].iter().any(|rivals| {
            rivals.contains(&long) && rivals.iter().any(|rival| args.global.has(rival))
        })
    };
    let (local, global): (Vec<_>, Vec<_>) = options
        .into_iter()
        .filter(|words| !is_replaced(&words[0]))
        .partition(|words| LASTING.contains(&&*words[0]));
    // The one path among them that would otherwise be looked for in the wrong place.
    let file = args
        .local
        .get("--input-file")
        .filter(|path| !matches!(*path, "" | "-"))
        .map(absolute)
        .transpose()?;
    let file = file.map(|path| format!("--input-file={}", path.display()));
    let first = Args::parse(
        global
            .concat()
            .into_iter()
            .chain(["flow", "run", ""].map(Into::into))
            .chain(local.concat()),
    );
    let last = Args::parse(["flow", "run", ""].map(Into::into).into_iter().chain(file));
    std::env::set_current_dir(&directory).map_err(|error| {
        Failure::runtime(format_args!("The run was started in {}: {error}", directory.display()))
    })?;
    let mut args = args;
    (args.global, args.local) = (
        first.global.followed_by(&args.global),
        first.local.followed_by(&args.local).followed_by(&last.local),
    );
    Ok(args)
}

pub(super) fn resume(context: &Context, word: &str) -> Result<u8, Failure> {
    let (answer, runs) = (input(context)?, Runs(context.home.clone()));
    let (id, forced) = (runs.find(word)?, context.args.local.has("--force"));
    attend(context, &runs.origin(&id)?.flow, async |flow, settings| {
        flow.resume(&id, answer, forced, settings).await
    })
}

fn agent(context: &Context, profile: Option<&str>) -> Result<(String, OwnerSpec), Failure> {
    let named = profile.or(context.args.local.get("--default-agent")).map(str::trim);
    let command = match named {
        Some(_) if context.args.global.has("--agent") => {
            return Err(Failure::usage("Do not combine positional agent with --agent override"));
        }
        Some(name) => context.agent_named(name)?,
        None => context.agent()?,
    };
    Ok((
        named.unwrap_or(&context.config.default_agent).into(),
        OwnerSpec::new("", context.setup(command), &context.config),
    ))
}

fn attend(
    context: &Context,
    path: &Path,
    run: impl AsyncFnOnce(&Flow, &Settings<'_>) -> Result<Ended, Failure>,
) -> Result<u8, Failure> {
    let (flags, stop) = (&context.args.global, CancellationToken::new());
    let running = async {
        let stdout = console::open_stdout().map_err(cannot_print)?;
        let settings = Settings {
            sessions: Host::local()?,
            cwd: context.cwd.clone(),
            timeout: context.timeout,
            max_steps: context.args.local.read("--max-steps", values::max_steps),
            job: Job { timeout_ms: None, keep_stderr: false, ..context.job() },
            explicit_mode: MODES.iter().any(|mode| flags.has(mode)),
            agents: &|profile| agent(context, profile),
            person: Person::for_session(context, &stdout),
            progress: Arc::new(Lines::new(context.reporter)),
            stop: stop.clone(),
        };
        let Some(flow) =
            stop.run_until_cancelled(Flow::load(&context.home, path)).await.transpose()?
        else {
            return Ok(INTERRUPTED);
        };
        let failure = match run(&flow, &settings).await {
            Ok(ended @ Ended { failure: None, .. }) => {
                print(context, &ended)?;
                return Ok(stop.run_until_cancelled(flow.linger()).await.unwrap_or(INTERRUPTED));
            }
            Ok(Ended { state, failure: Some(failure), .. }) => {
                context
                    .reporter
                    .notice(&format!("`acpx flow resume {}` goes on from here", state.live.run_id));
                failure
            }
            Err(failure) => failure,
        };
        flow.stop().await;
        if stop.is_cancelled() { Ok(INTERRUPTED) } else { Err(failure) }
    };
    let attending = async {
        let mut interrupts = Interrupts::catch().map_err(Failure::runtime)?;
        let listening = async {
            interrupts.next().await;
            stop.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = listening => never,
            ended = running => ended,
        }
    };
    // A server that a step started is the user's, unless they have asked for all to stop.
    runtime::run_guarded_unless(attending, |ended| *ended != Ok(INTERRUPTED))
        .map_err(Failure::runtime)?
}

fn print(context: &Context, Ended { state, folder, .. }: &Ended) -> Result<u8, Failure> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Result<'a, T> {
        action: &'a str,
        #[serde(flatten)]
        about: IndexMap<&'a str, &'a str>,
        outputs: &'a IndexMap<String, JsonBuf>,
        session_bindings: &'a T,
    }
    let (live, status, folder) = (&state.live, state.live.status.name(), folder.to_string_lossy());
    let (id, title, detail, waiting) = (
        Some(&*live.run_id),
        live.run_title.as_deref(),
        live.status_detail.as_deref(),
        live.waiting_on.as_deref(),
    );
    let (name, status, folder, path) =
        (Some(&*live.flow_name), Some(&*status), Some(&*folder), live.flow_path.to_string_lossy());
    if live.status == Status::Waiting && context.reporter.format == Format::Text {
        context.reporter.notice(&format!("`acpx flow resume {}` goes on", live.run_id));
    }
    show(&match context.reporter.format {
        Format::Quiet => format!("{}\n", live.run_id),
        Format::Text => {
            let rows = [
                ("runId", id),
                ("flow", name),
                ("title", title),
                ("status", status),
                ("runDir", folder),
                ("statusDetail", detail),
                ("waitingOn", waiting),
            ];
            fields(rows) + &indented(&state.outputs)
        }
        Format::Json => {
            let rows = [
                ("runId", id),
                ("flowName", name),
                ("runTitle", title),
                ("flowPath", Some(&*path)),
                ("status", status),
                ("statusDetail", detail),
                ("waitingOn", waiting),
                ("runDir", folder),
            ];
            let about = rows.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
            compact(&Result {
                action: "flow_run_result",
                about,
                outputs: &state.outputs,
                session_bindings: &state.session_bindings,
            })
        }
    })
}
