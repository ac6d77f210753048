//! The socket that every page has open.

use std::time::Duration;

use axum::response::Response;
use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::time::sleep;
use tokio_tungstenite::tungstenite::Message;
use towline_model::api::pages::Changes;
use towline_model::text::inline;

use super::Visit;
use crate::Result;
use crate::api::{Call, Upgrade};
use crate::bus::Topic;

/// Also catches the changes that nothing announces, such as a request's expiry.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// A page is rendered again for each message, so a busy fleet's are gathered.
const PAUSE: Duration = Duration::from_millis(250);

pub(super) async fn tell(
    Call { tower, caller }: Visit,
    _: Changes,
    upgrade: Upgrade,
) -> Result<Response> {
    Ok(upgrade.accept(1024, async move |mut socket| {
        let [mut fleet, mut access] = [Topic::Fleet, Topic::Access].map(|topic| tower.bus.subscribe(topic(caller.owner())));
        while caller.check_still_good(&tower).await.is_ok()
            && let Ok(approvals) = tower.approvals(caller.owner()).await
        {
            let waiting = approvals.iter().map(|open| json!({"id": open.id, "session": open.session, "title": inline(&open.title, 120)}));
            let news = json!({"kind": "changed", "waiting": waiting.collect::<Vec<_>>()});
            if socket.send(Message::text(news.to_string())).await.is_err() {
                return;
            }
            sleep(PAUSE).await;
            tokio::select! {
                _ = fleet.changed() => {}
                _ = access.changed() => {}
                () = sleep(HEARTBEAT) => {}
                heard = socket.next() => if !matches!(heard, Some(Ok(_))) { return },
            }
        }
    }))
}
