//! The runtimes that tests run on. Each turns a deadlock into a failure.

use std::time::Duration;

use tokio::runtime::Builder;

/// For behaviour that must not depend on scheduling.
pub(crate) fn on_each_runtime(test: impl AsyncFn()) {
    on_paused_clock(test());
    on_threads(test());
}

/// Time moves only when every task waits, so a sleep there orders things exactly.
pub(crate) fn on_paused_clock(test: impl Future<Output = ()>) {
    run(Builder::new_current_thread().start_paused(true), Duration::from_secs(86_400), test);
}

/// For real processes, which a paused clock would outrun.
pub(crate) fn on_threads(test: impl Future<Output = ()>) {
    run(Builder::new_multi_thread().worker_threads(4), Duration::from_secs(90), test);
}

fn run(builder: &mut Builder, limit: Duration, test: impl Future<Output = ()>) {
    let runtime = builder.enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(limit, test).await.expect("the test hung") });
}
