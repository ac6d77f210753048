//! What each kind of node does.

use serde_json::json;
use tokio_util::task::TaskTracker;
use towline_model::Failure;

use super::Run;
use super::attempt::{Attempt, Yield, timed_out};
use crate::Result;
use crate::bundle::Content;
use crate::command::Command;
use crate::graph::Kind;
use crate::host::Errands;

impl Run<'_> {
    /// Once the attempt is stopped, this stops what it began and returns.
    pub(super) async fn execute(&self, attempt: &Attempt<'_>) -> Result<Yield> {
        match attempt.place.node.kind() {
            Kind::Compute | Kind::Checkpoint => self.ask(attempt, "run", ()).await,
            Kind::Function => self.act(attempt).await,
            Kind::Shell => Box::pin(self.run_command(attempt)).await,
            Kind::Acp => Box::pin(self.prompt(attempt)).await,
            Kind::FanOut => Box::pin(self.fan_out(attempt)).await,
        }
    }

    async fn act(&self, attempt: &Attempt<'_>) -> Result<Yield> {
        let errands = Errands {
            base: self.settings.cwd.clone(),
            stop: attempt.stop.child_token(),
            running: TaskTracker::new(),
        };
        self.flow.host.allow_commands(&attempt.id, Some(errands.clone()));
        let done: Result<Yield> = self.ask(attempt, "run", ()).await;
        self.flow.host.allow_commands(&attempt.id, None);
        match done {
            Ok(_) => {
                attempt.step.borrow_mut().trace.action =
                    Some(json!({"actionType": "function"}).into())
            }
            Err(_) => errands.stop.cancel(),
        }
        errands.running.close();
        errands.running.wait().await;
        done
    }

    async fn run_command(&self, attempt: &Attempt<'_>) -> Result<Yield> {
        let mut command: Command = self.ask(attempt, "exec", ()).await?;
        command.place_in(&self.settings.cwd);
        self.describe(attempt, format!("shell: {}", command.line()))?;
        let mut action = json!({"actionType": "shell", "command": command.command, "args": command.args, "cwd": command.cwd.to_string_lossy()});
        self.books(|books| {
            books.bundle.trace("action_prepared", attempt.subject(), json!({"action": action}))
        })?;
        let ran = command
            .run(false, &attempt.stop)
            .await
            .map_err(|refusal| Failure::runtime(refusal.message))?;

        (action["exitCode"], action["signal"], action["durationMs"]) =
            (json!(ran.exit_code), json!(ran.signal), json!(ran.duration_ms));
        self.books(|books| {
            let stdout =
                books.bundle.artifact(Content::Text(&ran.stdout), Some(attempt.subject()))?;
            let stderr =
                books.bundle.artifact(Content::Text(&ran.stderr), Some(attempt.subject()))?;
            let (payload, trace) = (
                json!({"action": action, "stdoutArtifact": stdout, "stderrArtifact": stderr}),
                &mut attempt.step.borrow_mut().trace,
            );
            (trace.action, trace.stdout_artifact, trace.stderr_artifact) =
                (Some(action.into()), Some(stdout), Some(stderr));
            books.bundle.trace("action_completed", attempt.subject(), payload)
        })?;
        if ran.timed_out {
            return Err(timed_out(command.timeout_ms.unwrap_or_default()));
        }
        if ran.exit_code != Some(0) && !command.allow_non_zero_exit {
            let exit = ran.signal.map_or_else(
                || format!("exit {}", json!(ran.exit_code)),
                |signal| format!("signal {signal}"),
            );
            let said = if ran.stderr.is_empty() {
                String::new()
            } else {
                format!("\n{}", ran.stderr.trim())
            };
            return Err(Failure::runtime(format_args!(
                "Shell action failed ({}): {exit}{said}",
                command.line()
            )));
        }
        let parsed = self.ask(attempt, "parseResult", &ran).await?;
        attempt.step.borrow_mut().raw_text = Some(ran.stdout + &ran.stderr);
        Ok(parsed)
    }
}
