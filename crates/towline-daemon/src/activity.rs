use std::time::Duration;

use tokio::sync::watch;

/// Counts what keeps an on-demand daemon from ending.
#[derive(Default)]
pub(crate) struct Activity {
    /// Open calls and remote ACP connections.
    calls: watch::Sender<usize>,
    /// Supervised sessions.
    pub(crate) sessions: watch::Sender<usize>,
}

/// Counts as a call until it is dropped.
pub(crate) struct Busy(watch::Sender<usize>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.send_modify(|calls| *calls -= 1);
    }
}

impl Activity {
    pub(crate) fn begin(&self) -> Busy {
        self.calls.send_modify(|calls| *calls += 1);
        Busy(self.calls.clone())
    }

    pub(crate) fn calls(&self) -> usize {
        *self.calls.borrow()
    }

    /// Ends once there has been nothing for `quiet`.
    pub(crate) async fn lapse(&self, quiet: Duration) {
        let (mut calls, mut sessions) = (self.calls.subscribe(), self.sessions.subscribe());
        loop {
            let idle = *calls.borrow_and_update() + *sessions.borrow_and_update() == 0;
            tokio::select! {
                _ = calls.changed() => {}
                _ = sessions.changed() => {}
                () = tokio::time::sleep(quiet), if idle => return,
            }
        }
    }
}
