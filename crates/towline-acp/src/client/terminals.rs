//! `terminal/*`: commands that the agent runs through the client.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::ChildStdout;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use towline_process::{Exit, ProcessTree, SpawnError};

use super::Shared;
use super::gate::Gate;
use crate::RpcError;
use crate::json::Json;
use crate::wire::{Frame, Tail};

const MOST_OPEN: usize = 256;
const DEFAULT_OUTPUT: usize = 64 << 10;
const MOST_OUTPUT: usize = 64 << 20;
const KILL_GRACE: Duration = Duration::from_millis(1500);
/// How long the output may go on after the exit; a background child can hold the pipe for ever.
const OUTPUT_LAG: Duration = Duration::from_millis(50);
const SHELL: [&str; 2] = if cfg!(windows) { ["cmd.exe", "/c"] } else { ["/bin/sh", "-c"] };

#[derive(Default)]
pub(super) struct Terminals(Mutex<HashMap<String, Entry>>);

struct Entry {
    session: Arc<str>,
    terminal: Arc<Terminal>,
    _collecting: JoinSet<()>,
}

struct Terminal {
    tree: ProcessTree,
    output: Mutex<Tail>,
    /// Set once the output is complete too.
    exit: SetOnce<Exit>,
}

impl Terminals {
    /// Ends the terminals of one session, or of all.
    pub(super) async fn release_all(&self, session: Option<&str>) {
        let chosen = |_: &String, entry: &mut Entry| session.is_none_or(|id| *entry.session == *id);
        let mut stopping = JoinSet::new();
        for (_, entry) in self.0.lock().extract_if(chosen) {
            stopping.spawn(async move { entry.end().await });
        }
        while stopping.join_next().await.is_some() {}
    }
}

impl Entry {
    async fn end(self) {
        let _ = self.terminal.exit.set(self.terminal.tree.stop(KILL_GRACE).await);
    }
}

pub(super) async fn serve(
    client: Arc<Shared>,
    gate: Gate,
    request: Frame,
) -> Result<Value, RpcError> {
    if request.is("terminal/create") {
        return create(&client, &gate, request.params()).await;
    }
    let id = request.params().get("terminalId").str().unwrap_or_default();
    if request.is("terminal/release") {
        let entry = client.terminals.0.lock().remove(&*id);
        if let Some(entry) = entry {
            entry.end().await;
        }
        return Ok(json!({}));
    }
    let terminal = client.terminals.0.lock().get(&*id).map(|entry| Arc::clone(&entry.terminal));
    let terminal = terminal.ok_or_else(|| RpcError::internal(format!("Unknown terminal: {id}")))?;
    let status = |exit: &Exit| json!({"exitCode": exit.code, "signal": exit.signal_name()});
    if request.is("terminal/wait_for_exit") {
        return Ok(status(terminal.exit.wait().await));
    }
    if request.is("terminal/kill") {
        terminal.tree.stop(KILL_GRACE).await;
        let _ = tokio::time::timeout(KILL_GRACE, terminal.exit.wait()).await;
        return Ok(json!({}));
    }
    let exit = terminal.exit.get();
    let mut output = terminal.output.lock();
    let mut result = json!({"output": output.text(), "truncated": output.truncated()});
    if let Some(exit) = exit {
        result["exitStatus"] = status(exit);
    }
    Ok(result)
}

async fn create(client: &Shared, gate: &Gate, params: Json<'_>) -> Result<Value, RpcError> {
    let invalid = || RpcError::invalid_params("command and args must be strings");
    let program = params.get("command").string().ok_or_else(invalid)?;
    let args: Option<Vec<String>> = params.get("args").decode().ok_or_else(invalid)?;
    let variables: Vec<(String, String)> = (params.get("env").items())
        .filter_map(|pair| pair.get("name").string().zip(pair.get("value").string()))
        .collect();
    let args = args.unwrap_or_default();
    let shell_syntax = program.contains(|c| "|&;<>()$`\\\"'*?[]{}~\n".contains(c));
    let may_be_a_line = args.is_empty() && (shell_syntax || program.contains(char::is_whitespace));

    let title = format!("{program} {}", crate::catalogue::command::join(&args));
    let mut question = gate.question("execute", title.trim_end(), params.to_buf());
    // The title's first word is then only the start of a path.
    let cut_short = program.contains(char::is_whitespace) && !may_be_a_line
        || program.split_whitespace().next().is_some_and(|word| word.contains(':'));
    question.compound = may_be_a_line && shell_syntax || cut_short;
    question.sets_variables = !variables.is_empty();
    gate.admit("terminal/create", &question, None).await?;
    if client.terminals.0.lock().len() >= MOST_OPEN {
        return Err(RpcError::internal(format!(
            "{MOST_OPEN} terminals are open; release one first"
        )));
    }

    let session = gate.session()?;
    let cwd = session.cwd.join(&*params.get("cwd").str().unwrap_or_default());
    let spawn = |program: &str, args: &[String]| {
        let mut command = client.config.command(program);
        command.args(args).envs(variables.iter().cloned()).current_dir(&cwd).stdin(Stdio::null());
        ProcessTree::spawn_merged(command)
    };
    let no_such_program = |error: &SpawnError| match error {
        SpawnError::Io(error) => matches!(
            error.kind(),
            std::io::ErrorKind::InvalidFilename | std::io::ErrorKind::NotADirectory
        ),
        other => matches!(other, SpawnError::NoProgram(_)),
    };
    let spawned = match spawn(&program, &args) {
        Err(error) if may_be_a_line && no_such_program(&error) => {
            spawn(SHELL[0], &[SHELL[1].to_owned(), program])
        }
        spawned => spawned,
    };
    let (tree, pipe) = spawned.map_err(RpcError::internal)?;

    let wanted = params.get("outputByteLimit").number().unwrap_or(DEFAULT_OUTPUT);
    let limit = wanted.min(client.config.process.terminal_output_limit.unwrap_or(MOST_OUTPUT));
    let terminal = Terminal { tree, output: Mutex::new(Tail::new(limit)), exit: SetOnce::new() };
    let terminal = Arc::new(terminal);
    let mut collecting = JoinSet::new();
    collecting.spawn(collect(Arc::clone(&terminal), pipe));
    let id = uuid::Uuid::new_v4().to_string();
    let entry = Entry { session: session.id(), terminal, _collecting: collecting };
    client.terminals.0.lock().insert(id.clone(), entry);
    Ok(json!({"terminalId": id}))
}

async fn collect(terminal: Arc<Terminal>, mut pipe: ChildStdout) {
    let complete = tokio_util::sync::CancellationToken::new();
    let reading = async {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
            terminal.output.lock().push(&buffer[..count]);
        }
        complete.cancel();
    };
    let waiting = async {
        let exit = terminal.tree.exited().await;
        let _ = tokio::time::timeout(OUTPUT_LAG, complete.cancelled()).await;
        let _ = terminal.exit.set(exit);
    };
    tokio::join!(biased; reading, waiting);
}
