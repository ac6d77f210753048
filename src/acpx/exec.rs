use tokio_util::sync::CancellationToken;
use towline_acp::catalogue::AgentCommand;
use towline_acp::{Permissions, Prompt};
use towline_model::{Code, Failure};
use towline_session::{Exec, TurnPlan};

use super::args::values;
use super::ask::{self, Person};
use super::context::Context;
use super::view::View;
use crate::runtime;
use crate::stage::Stage;

pub(super) fn run(context: &Context) -> Result<u8, Failure> {
    check_allowed(context, "exec")?;
    let agent = context.agent()?;
    let prompt = context.prompt(context.args.local.get("--file"), &context.args.words)?;
    let work = async {
        let mut stage = Stage::open()?;
        let view = View::new(context, &stage, None);
        let permissions = ask::permissions(context, Person::at_terminal(context, &stage.stdout));
        let cancel = CancellationToken::new();
        let running = plan(context, agent, prompt, permissions).run(view.clone(), &cancel);
        let ran = stage.run(&cancel, running).await.flatten();
        view.conclude(stage, ran.map(|ran| ran.report())).await
    };
    runtime::run_guarded(work).map_err(Failure::runtime)?
}

pub(super) fn check_allowed(context: &Context, command: &str) -> Result<(), Failure> {
    let message = format!("{command} subcommand is disabled by configuration (disableExec: true)");
    if context.config.disable_exec {
        Err(Failure::new(Code::ExecDisabled, message))
    } else {
        Ok(())
    }
}

pub(super) fn plan(
    context: &Context,
    agent: AgentCommand,
    prompt: Prompt,
    permissions: Permissions,
) -> Exec {
    context.reporter.debug(&format!("starting agent: {}", agent.identity));
    let local = &context.args.local;
    Exec {
        setup: context.setup(agent),
        options: local
            .all("--config-option")
            .filter_map(|o| values::config_option(o).ok())
            .collect(),
        plan: TurnPlan {
            prompt,
            permissions,
            timeout: context.timeout,
            silence_limit: context.silence_limit(),
            retries: context.retries(),
        },
    }
}
