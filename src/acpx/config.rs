use serde_json::{Map, Value, json};
use towline_acp::json::JsonBuf;
use towline_model::Failure;
use towline_session::config::{Config, Format, Trust};

use super::context::Context;
use super::show;

pub(super) fn run(context: &Context) -> Result<u8, Failure> {
    match context.args.path[..] {
        [_, "init"] => init(context),
        [_, "trust"] => trust(context),
        _ => show_resolved(context),
    }
}

fn init(context: &Context) -> Result<u8, Failure> {
    let created = Config::init(&context.home)?;
    let path = context.config.global.path.to_string_lossy();
    show(&match context.reporter.format {
        Format::Json => format!("{}\n", json!({"path": path, "created": created})),
        Format::Quiet => format!("{path}\n"),
        Format::Text if created => format!("Created {path}\n"),
        Format::Text => format!("Config already exists: {path}\n"),
    })
}

fn trust(context: &Context) -> Result<u8, Failure> {
    let (trust, project) = (Trust::new(&context.home), &context.config.project);
    let mut paths = Vec::from_iter(trust.grant_config(project)?.then(|| project.path.clone()));
    paths.extend(trust.grant_agent_settings(&context.cwd)?);
    let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    show(&match context.reporter.format {
        Format::Json => format!("{}\n", json!({"action": "project_trusted", "paths": paths})),
        Format::Quiet => paths.iter().map(|path| format!("{path}\n")).collect(),
        Format::Text if paths.is_empty() => {
            format!("No project settings in {}\n", context.cwd.display())
        }
        Format::Text => paths.iter().map(|path| format!("Trusted {path}\n")).collect(),
    })
}

fn show_resolved(context: &Context) -> Result<u8, Failure> {
    let config = &context.config;
    let agents = config.agents.iter().map(|(name, agent)| match &agent.argv {
        Some(argv) => (name.clone(), json!({"argv": argv})),
        None => (name.clone(), json!({"command": agent.identity})),
    });
    let mut methods: Vec<&String> = config.credentials.keys().collect();
    methods.sort();
    // Through `JsonBuf`, so that 300 seconds is not written as 300.0.
    let seconds =
        |time: std::time::Duration| JsonBuf::of(&time.as_secs_f64()).json().decode::<Value>();
    let mut resolved = json!({
        "defaultAgent": config.default_agent,
        "defaultPermissions": config.permissions,
        "nonInteractivePermissions": if config.fail_without_person { "fail" } else { "deny" },
        "authPolicy": if config.require_credentials { "fail" } else { "skip" },
        "ttl": seconds(config.ttl),
        "timeout": config.timeout.map(seconds),
        "queueMaxDepth": config.queue_depth,
        "format": config.format,
        "agents": agents.collect::<Map<_, _>>(),
        "authMethods": methods,
        "disableExec": config.disable_exec,
        "paths": {
            "global": config.global.path.to_string_lossy(),
            "project": config.project.path.to_string_lossy(),
        },
        "loaded": {"global": config.global.text.is_some(), "project": config.project.text.is_some()},
    });
    if !config.blocked_env.is_empty() {
        resolved["blockEnv"] = json!(config.blocked_env);
    }
    // Only the program, since its arguments may hold a secret.
    if let Some(program) = config.notify_command.first() {
        resolved["notifyCommand"] = json!([program]);
    }
    if config.remote_permissions != towline_acp::Mode::default() {
        resolved["remotePermissions"] = json!(config.remote_permissions);
    }
    if config.remote_approvals {
        resolved["remoteApprovals"] = true.into();
    }
    if !config.withheld.is_empty() {
        resolved["untrusted"] = json!(config.withheld);
        context.reporter.notice(&format!(
            "{} in {} will have no effect until `acpx config trust` or ACPX_TRUST_PROJECT=1",
            config.withheld.join(", "),
            config.project.path.display()
        ));
    }
    show(&match context.reporter.format {
        Format::Json => format!("{resolved}\n"),
        Format::Text | Format::Quiet => format!("{resolved:#}\n"),
    })
}
