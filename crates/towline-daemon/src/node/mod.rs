//! This machine as a tower's node: one link that it dials, and dials again.
//!
//! No session waits for the link. What happens without it is in the journals, and is sent afterwards.

mod mirror;
mod orders;
mod tools;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use mirror::Mirrors;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
pub use tools::serve_agent_tools;
use towline_acp::wire::{Frame, Inbox, Kind, Peer, Workers};
use towline_client::{Backoff, Tower};
use towline_model::Failure;
use towline_model::api::{Offer, OpenNodeLink};
use towline_model::credential::Tickets;
use towline_model::link::{self, HEARTBEAT, Hello, Ping, SILENCE, Welcome};
use towline_session::Host;
use towline_session::node::Membership;

use crate::Shared;

const RESCAN: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// One connection to the tower.
struct Link {
    host: Host,
    membership: Membership,
    peer: Peer,
    tickets: Tickets,
    since: Instant,
    /// Each with the link's age at which it would have expired.
    used_tickets: Mutex<HashMap<String, u64>>,
    mirrors: Mirrors,
    report: fn(&str),
}

/// Keeps the link up whenever this machine is a node. Never ends.
pub(crate) async fn stay_linked(shared: &Shared) {
    let (host, mut knocks) = (&shared.host, shared.knocks.subscribe());
    loop {
        let Ok(Some(membership)) = host.home.membership() else {
            let _ = timeout(5 * RESCAN, knocks.changed()).await;
            continue;
        };
        let (_busy, terms) = (shared.activity.begin(), || {
            (host.home.membership().ok().flatten(), offer(host, &membership).ok())
        });
        let first = terms();
        let changed = async {
            while terms() == first {
                let _ = timeout(2 * RESCAN, knocks.changed()).await;
            }
        };
        tokio::select! {
            () = changed => {}
            () = redial(shared, &membership) => {}
        }
    }
}

fn offer(host: &Host, membership: &Membership) -> Result<Offer, Failure> {
    host.home.allowance(membership)?.offer(host)
}

async fn redial(shared: &Shared, membership: &Membership) {
    let (report, mut knocks) = (shared.options.report, shared.knocks.subscribe());
    let (mut backoff, mut last_said) = (Backoff::up_to(LONGEST_PAUSE), None);
    let tower = Tower::new(&shared.host.home, &membership.tower, &membership.token);
    loop {
        let news =
            match async { dial(shared, tower.as_ref().map_err(Failure::clone)?, membership).await }
                .await
            {
                Ok((link, inbox, early)) => {
                    report(&format!("linked to the tower as {}", membership.name));
                    link.serve(inbox, early, shared).await;
                    // One that is dropped at once, by a twin of this node say, must not spin.
                    if link.since.elapsed() > RESCAN {
                        backoff = Backoff::up_to(LONGEST_PAUSE);
                    }
                    "the link to the tower was lost".to_owned()
                }
                Err(failure) => format!("cannot link to the tower: {failure}"),
            };
        if last_said.replace(news.clone()).is_none_or(|last| last != news) {
            report(&news);
        }
        tokio::select! {
            () = backoff.pause() => {}
            _ = knocks.changed() => {}
        }
    }
}

async fn dial(
    shared: &Shared,
    tower: &Tower,
    membership: &Membership,
) -> Result<(Arc<Link>, Inbox, Option<Frame>), Failure> {
    let (host, report) = (shared.host.clone(), shared.options.report);
    let offer = offer(&host, membership)
        .inspect_err(|failure| report(&failure.message))
        .unwrap_or_default();
    let (peer, mut inbox) = tower.connect(&OpenNodeLink {}).await?;
    let hello = Hello {
        version: env!("CARGO_PKG_VERSION").into(),
        secret: host.home.attach_secret(),
        offer,
    };
    let (mut welcome, mut early) =
        (peer.start(<Hello as link::Message>::METHOD, &hello, |_| {}), None);
    let welcome = tokio::select! {
        welcome = &mut welcome => welcome,
        // A request may come in the same read as the answer.
        frame = timeout(SILENCE, inbox.next()) => {
            early = frame.ok().and_then(Result::ok);
            timeout(RESCAN, welcome).await.map_err(|_| link::lost())?
        }
    };
    let Welcome { link, secret } = link::answer_of(&welcome.map_err(|_| link::lost())?)?;
    if secret != hello.secret {
        host.home.save_attach_secret(&secret)?;
    }
    let (used_tickets, mirrors, tickets) =
        (Mutex::default(), Mirrors::default(), Tickets { secret, link });
    let link = Link {
        host,
        membership: membership.clone(),
        peer,
        tickets,
        since: Instant::now(),
        used_tickets,
        mirrors,
        report,
    };
    Ok((link.into(), inbox, early))
}

impl Link {
    async fn serve(self: &Arc<Self>, mut inbox: Inbox, mut early: Option<Frame>, shared: &Shared) {
        let answering = async {
            let mut workers = Workers::new(self.peer.clone());
            while let Ok(frame) =
                if let Some(frame) = early.take() { Ok(frame) } else { inbox.next().await }
            {
                if frame.kind() == Kind::Request {
                    let (link, request) = (Arc::clone(self), frame.clone());
                    // A task, so that what was begun is finished even if the link is lost.
                    let doing = tokio::spawn(async move { link.answer(&request).await });
                    workers
                        .answer(&frame, async { Ok(doing.await.map_err(Failure::runtime)??) })
                        .await;
                }
            }
        };
        let pinging = async {
            loop {
                sleep(HEARTBEAT).await;
                drop(self.peer.start(<Ping as link::Message>::METHOD, Ping {}, |_| {}));
            }
        };
        tokio::select! {
            () = answering => {}
            () = pinging => {}
            () = link::silence(&self.peer) => {}
            _ = self.peer.outbox().ended() => {}
            () = self.mirror_all(shared.knocks.subscribe()) => {}
        }
    }
}
