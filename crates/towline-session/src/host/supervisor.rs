//! Starting the owners of supervised sessions again when they die.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use super::Host;
use crate::link::Link;
use crate::store::Files;

const RESCAN: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Host {
    /// Keeps an owner running for each supervised session, and `count` at their number. Never ends.
    /// `report` is told of each restart, and of what stands in the way of one.
    pub async fn supervise_all(&self, count: &watch::Sender<usize>, report: fn(&str)) {
        let (mut keepers, mut kept) = (JoinSet::new(), HashMap::<String, AbortHandle>::new());
        loop {
            while keepers.try_join_next().is_some() {}
            kept.retain(|_, keeper| !keeper.is_finished());
            let launches = self.store.launches_but(|name| kept.contains_key(name));
            for (name, launch) in launches.collect::<Vec<_>>() {
                if let Some(launch) = launch.ok().filter(|launch| launch.failure.is_none()) {
                    let keeping = self.clone().keep(self.store.files(&launch.record_id), report);
                    kept.insert(name, keepers.spawn(keeping));
                }
            }
            count.send_if_modified(|count| std::mem::replace(count, kept.len()) != kept.len());
            sleep(RESCAN).await;
        }
    }

    /// Whether any session is to be kept running.
    pub fn has_supervised(&self) -> bool {
        self.store
            .launches_but(|_| false)
            .any(|(_, launch)| launch.is_ok_and(|launch| launch.failure.is_none()))
    }

    async fn keep(self, files: Files, report: fn(&str)) {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(mut link) = Link::existing(&files) {
                let since = Instant::now();
                while link.inbox.next().await.is_ok() {}
                pause = if since.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause };
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            let Ok(Some(None)) = files.launch().map(|launch| launch.map(|launch| launch.failure))
            else {
                return;
            };
            let revived = match files.head() {
                Ok(Some(head)) if !head.closed && files.lease_holder().is_some() => continue,
                Ok(Some(head)) if !head.closed => self.revive(&head).await,
                // npm acpx closed or deleted it.
                Ok(_) => return files.end_supervision(),
                Err(error) => Err(error.into()),
            };
            match revived {
                Ok(()) => report(&format!("restarted the owner of session {}", files.id())),
                Err(failure) => {
                    report(&format!("cannot restart session {}: {failure}", files.id()));
                    files.note_obstacle(&failure.message);
                }
            }
        }
    }
}
