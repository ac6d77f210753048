//! Driving a connection to an agent that is our child process.

use std::sync::Arc;

use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use towline_process::ProcessTree;

use super::{Ending, Shared, Stderr, dispatch};
use crate::wire::{Inbox, Tail};

const STDERR_KEPT: usize = 8192;

pub(super) async fn run(
    shared: &Arc<Shared>,
    inbox: &mut Inbox,
    tree: ProcessTree,
    stderr: Option<ChildStderr>,
) -> Ending {
    let gone = inbox.writer_gone();
    let reading = async {
        let cause = dispatch::run(shared, inbox).await;
        let asked = shared.stopping.is_cancelled();
        shared.stopping.cancel();
        (cause, asked)
    };
    let supervising = async {
        if shared.stopping.run_until_cancelled(tree.exited()).await.is_none() {
            shared.peer.outbox().close();
            let _ = timeout(shared.family().exit_wait(), tree.exited()).await;
        }
        let stopped = tree.exit().is_none();
        let exit = tree.stop(shared.config.process.stop_grace).await;
        gone.cancel();
        (Some(exit), stopped)
    };
    let ((cause, asked), (exit, stopped), stderr) =
        tokio::join!(reading, supervising, drain(shared, stderr, &gone));
    Ending { exit, asked, stopped, stderr, ..Ending::of(cause) }
}

async fn drain(shared: &Shared, stderr: Option<ChildStderr>, gone: &CancellationToken) -> String {
    let Some(mut stderr) = stderr else { return String::new() };
    let mut tail = Tail::new(STDERR_KEPT);
    let reading = async {
        let mut buffer = vec![0; STDERR_KEPT];
        while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
            tail.push(&buffer[..count]);
            if let Stderr::Watch(watch) = &shared.config.process.stderr {
                watch(&buffer[..count]);
            }
        }
    };
    // A process that escaped the tree may hold the pipe for ever.
    let given_up = async {
        gone.cancelled().await;
        sleep(shared.family().exit_wait()).await;
    };
    tokio::select! {
        biased;
        () = reading => {}
        () = given_up => {}
    }
    tail.text()
}
