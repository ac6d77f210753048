use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};
use towline_acp::wire::Reply;

use crate::link::Link;
use crate::owner::protocol;
use crate::store::Files;

/// With no owner of ours to say when the files grow.
const POLL: Duration = Duration::from_millis(100);

/// Says when a session's files may have grown. It starts nothing and holds up nobody.
pub struct Follower {
    files: Files,
    link: Option<Link>,
    /// Until it is answered, the owner may not be announcing to us.
    request: Option<Reply>,
    announces: bool,
}

impl Follower {
    /// Of the session in `files`.
    pub fn new(files: &Files) -> Self {
        Self { files: files.clone(), link: None, request: None, announces: false }
    }

    /// Whether an owner has the session, so that more may come. Ask before reading: only a read
    /// that began after the owner had gone has seen all that it wrote.
    pub fn is_owned(&self) -> bool {
        self.announces || self.files.lease_holder().is_some()
    }

    /// Whether the session is closed, and its owner gone.
    pub fn is_over(&self) -> bool {
        !self.is_owned() && self.files.head().is_ok_and(|head| head.is_none_or(|head| head.closed))
    }

    /// Waits until there may be more to read, or the owner has come or gone. Cancel-safe.
    pub async fn changed(&mut self) {
        if self.link.is_none() {
            self.link = Link::existing(&self.files);
            self.request =
                self.link.as_ref().map(|link| link.peer.start(protocol::FOLLOW, json!({}), |_| {}));
        }
        let Some(link) = &mut self.link else { return sleep(POLL).await };
        let heard = match &mut self.request {
            Some(request) => tokio::select! {
                biased;
                reply = request => {
                    (self.announces, self.request) = (reply.is_ok_and(|reply| reply.error().is_none()), None);
                    return;
                }
                frame = link.inbox.next() => frame.is_ok(),
            },
            None if self.announces => link.inbox.next().await.is_ok(),
            None => timeout(POLL, link.inbox.next()).await.map_or(true, |frame| frame.is_ok()),
        };
        if !heard {
            (self.link, self.request, self.announces) = (None, None, false);
        }
    }
}
