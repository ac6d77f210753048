//! A run with no prompt: the child is started, copied and waited for.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::ChildStdout;
use tokio_util::sync::CancellationToken;
use towline_acp::wire::Tap;
use towline_process::ProcessTree;

use super::events::Output;
use super::verdict::Verdict;
use super::{GRACE, Limits, Run};

/// A process that escaped the tree may hold the pipe, and keep writing, for ever.
const STRAGGLER_WAIT: Duration = Duration::from_millis(100);

pub(super) async fn run(run: &Run, output: &Output, limits: &mut Limits) -> Verdict {
    let mut command = towline_process::command(&run.command[0]);
    command.args(&run.command[1..]).current_dir(run.directory()).envs(output.variables());
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    let (tree, pipes) = match ProcessTree::spawn(command) {
        Ok(spawned) => spawned,
        Err(error) => return Verdict::not_started(error),
    };
    output.started(run, tree.pid());
    let gone = CancellationToken::new();
    let supervising = async {
        let ended = limits.allow(tree.exited()).await;
        tree.stop(GRACE).await;
        gone.cancel();
        ended.map_or_else(Verdict::cut, |exit| Verdict::by_exit(Some(exit)))
    };
    tokio::join!(supervising, copy(pipes.stdout, output, &gone)).0
}

async fn copy(pipe: Option<ChildStdout>, output: &Output, gone: &CancellationToken) {
    let Some(mut pipe) = pipe else { return };
    towline_process::widen_pipe(&pipe);
    let mut buffer = Vec::with_capacity(256 << 10);
    let copying = async {
        while let Ok(1..) = pipe.read_buf(&mut buffer).await {
            output.bytes(&buffer);
            buffer.clear();
            // What a dead tree left in the pipe is little, and need not wait for the reader.
            gone.run_until_cancelled(output.ready()).await;
        }
    };
    let given_up = async {
        gone.cancelled().await;
        tokio::time::sleep(STRAGGLER_WAIT).await;
    };
    tokio::select! {
        biased;
        () = copying => {}
        () = given_up => {}
    }
}
