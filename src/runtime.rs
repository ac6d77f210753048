//! The one place where the programs start their runtime.

use std::io;

use tokio::runtime::Builder;
use towline_process::Guard;

/// Runs `work` on this thread.
pub(crate) fn run<T>(work: impl Future<Output = T>) -> io::Result<T> {
    run_on(Builder::new_current_thread(), work)
}

/// Runs `work` with a thread for each core.
pub(crate) fn run_parallel<T>(work: impl Future<Output = T>) -> io::Result<T> {
    run_on(Builder::new_multi_thread(), work)
}

fn run_on<T>(mut builder: Builder, work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread may be blocked on a terminal that nobody will answer.
    runtime.shutdown_background();
    Ok(result)
}

/// As [`run`], and no agent that it starts outlives this process, however that ends.
pub(crate) fn run_guarded<T>(work: impl Future<Output = T>) -> io::Result<T> {
    run_guarded_unless(work, |_| false)
}

/// As [`run_guarded`], but after a result that `spares` them, processes that are left go on.
#[expect(unsafe_code, reason = "the guard forks")]
pub(crate) fn run_guarded_unless<T>(
    work: impl Future<Output = T>,
    spares: fn(&T) -> bool,
) -> io::Result<T> {
    // SAFETY: the programs start no thread before their runtime, and have only one.
    let guard = unsafe { Guard::install() }?;
    let result = run(work)?;
    if spares(&result) {
        guard.release();
    }
    Ok(result)
}
