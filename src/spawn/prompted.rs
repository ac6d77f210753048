//! A run with a prompt: the handshake, one turn, and the rest of the stream.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use towline_acp::{Client, Error, Outcome, Permissions, Starting, Stderr, StopReason, TurnOptions};
use towline_process::SpawnError;
use towline_session::Home;
use towline_session::config::Trust;

use super::events::Output;
use super::verdict::{Problem, Verdict};
use super::{GRACE, Limits, Run};
use crate::console;

/// How long a silent agent has to exit once its input is closed. Codex takes two seconds.
const EXIT_WAIT: Duration = Duration::from_secs(3);
/// The same for one that keeps writing.
const MOST_EXIT_WAITS: usize = 4;

pub(super) async fn run(
    run: &Run,
    prompt: &str,
    output: &Arc<Output>,
    limits: &mut Limits,
) -> Verdict {
    let starting = match spawn(run, output) {
        Ok(starting) => starting,
        Err(Error::Spawn { source, .. }) => return Verdict::not_started(source),
        Err(other) => return Verdict::not_started(SpawnError::Io(std::io::Error::other(other))),
    };
    let client = starting.client().clone();
    output.started(run, client.pid().unwrap_or_default());

    let (cancel, prompted) = (CancellationToken::new(), CancellationToken::new());
    let mut conversation = pin!(converse(starting, prompt, &cancel, &prompted));
    let result = limits.allow(&mut conversation).await;
    if result.is_err() && prompted.is_cancelled() {
        cancel.cancel();
        let _ = timeout(GRACE, conversation).await;
    }
    let mut signalled = None;
    if let Ok(Ok(_)) = &result {
        // The turn is done, so running out of time now takes nothing from it.
        signalled =
            limits.allow(wind_down(&client, output)).await.err().filter(|cut| !cut.is_timeout());
    }
    let ending = client.close().await;
    let exit = ending.exit.filter(|_| !ending.stopped);
    match (result, signalled) {
        (Err(cut), _) | (_, Some(cut)) => Verdict::cut(cut),
        (Ok(Err(error)), None) => {
            Verdict { problem: Some(Problem::Protocol(describe(&error))), exit }
        }
        (Ok(Ok(outcome)), None) => match shortfall(&outcome) {
            Some(problem) => Verdict { problem: Some(problem), exit },
            None => Verdict::by_exit(exit),
        },
    }
}

fn spawn(run: &Run, output: &Arc<Output>) -> Result<Starting, Error> {
    let cwd = run.directory();
    let trusted = Home::find().is_ok_and(|home| Trust::new(&home).covers_agent_settings(&cwd));
    let mut options = towline_acp::SessionOptions::new(cwd);
    options.idle_updates_kept = 0;
    let mut builder = Client::builder()
        .name("acp-spawn", env!("CARGO_PKG_VERSION"))
        .session(options)
        .permissions(Permissions::new(run.mode()))
        .trust_project(trusted)
        .files(false)
        .terminals(false)
        .reserve_ids([("initialize", 1), ("session/new", 2), ("session/prompt", 3)])
        // The run's own limit is the only one.
        .step_timeout(Some(Duration::from_millis(run.timeout_ms.into()) + EXIT_WAIT))
        .stop_grace(GRACE)
        .stderr(Stderr::Inherit)
        .on_notice(|notice| console::eprint(&format!("notice: {notice}\n")))
        .tap(Arc::clone(output) as _);
    for (name, value) in output.variables() {
        builder = builder.env(name, value);
    }
    builder.spawn(run.command.clone())
}

async fn converse(
    starting: Starting,
    prompt: &str,
    cancel: &CancellationToken,
    prompted: &CancellationToken,
) -> Result<Outcome, Error> {
    let session = starting.initialize().await?.new_session().await?;
    let options = TurnOptions {
        wait_for_late_updates: false,
        keep_text: false,
        stream: false,
        ..TurnOptions::default()
    };
    let mut turn = session.run_with(prompt, options);
    prompted.cancel();
    if cancel.run_until_cancelled(turn.next()).await.is_none() {
        turn.cancel();
    }
    Ok(turn.await?)
}

async fn wind_down(client: &Client, output: &Output) {
    client.close_input();
    let mut waits = 0;
    while waits < MOST_EXIT_WAITS {
        let before = output.passed();
        if timeout(EXIT_WAIT, client.ended()).await.is_ok() {
            return;
        }
        // While our reader is behind, the agent may only be waiting to write.
        if output.stdout.backlog() == 0 {
            waits += if output.passed() == before { MOST_EXIT_WAITS } else { 1 };
        }
    }
}

fn describe(error: &Error) -> String {
    let step = |method: &str| match method {
        "session/prompt" => format!("{method} failed"),
        _ => format!("{method} handshake failed"),
    };
    let what = match error {
        Error::Agent { method, error } => format!("{method} rejected by agent: {error}"),
        Error::Disconnected(disconnect) => format!("{}: {error}", step(&disconnect.method)),
        Error::Malformed { method, .. } => format!("{}: {error}", step(method)),
        other => format!("{}: {other}", step("session/prompt")),
    };
    format!("failed to consume child stdout: {what}")
}

/// Why an answered prompt is no success.
fn shortfall(outcome: &Outcome) -> Option<Problem> {
    if !outcome.unapproved_edits.is_empty() {
        let edits = outcome.unapproved_edits.join("; ");
        Some(Problem::Permissions(format!(
            "agent edited without approval despite --deny-all: {edits}"
        )))
    } else if outcome.permissions.all_refused() {
        Some(Problem::Permissions("every permission that the agent asked for was refused".into()))
    } else if outcome.stop_reason != StopReason::EndTurn {
        Some(Problem::Protocol(format!(
            "agent ended the turn with stop reason '{}'",
            outcome.stop_reason
        )))
    } else {
        None
    }
}
