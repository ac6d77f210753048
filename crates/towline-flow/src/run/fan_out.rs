//! A node that runs others at once, and joins their outputs.

use std::cell::RefCell;

use futures_util::{StreamExt, stream};
use serde_json::json;
use towline_model::Code;

use super::attempt::{Attempt, Branch, Place, Yield, words};
use super::{Run, is_fatal};
use crate::Result;
use crate::state::Outcome;

const USUAL_CONCURRENCY: usize = 4;

impl Run<'_> {
    pub(super) async fn fan_out(&self, attempt: &Attempt<'_>) -> Result<Yield> {
        let (id, node) = (&*attempt.place.id, attempt.place.node);
        let digests: Vec<String> =
            if node.each.is_some() { self.ask(attempt, "items", ()).await? } else { Vec::new() };
        let named = node.branches.iter().map(|(key, node)| (Some(&**key), "", node));
        let listed = node
            .each
            .iter()
            .flat_map(|each| digests.iter().map(|digest| (None, &**digest, &**each)));
        let places = named.chain(listed).enumerate().map(|(index, (key, digest, node))| Place {
            id: format!("{id}/{}", key.map_or_else(|| index.to_string(), str::to_owned)),
            node,
            branch: Some(Branch { of: (id, &attempt.id), key, index, digest }),
        });
        // The first failure stops the others, and is the node's.
        let (stop, failure) = (attempt.stop.child_token(), RefCell::new(None));
        let run = async |place: Place<'_>| {
            let (digest, index) =
                place.branch.as_ref().map_or_default(|branch| (branch.digest, branch.index));
            let done = || {
                self.books(|books| {
                    books
                        .branches
                        .get(&place.id)
                        .filter(|(known, _)| known == digest)
                        .map(|(_, attempt)| attempt.clone())
                })
            };
            let failed =
                if done().is_none() { self.visit(&place, &stop).await.err() } else { None };
            let Some(mut failed) = failed else { return (index, json!({"attempt": done()})) };
            let outcome =
                if failed.code == Code::Timeout { Outcome::TimedOut } else { Outcome::Failed };
            let part = json!({"outcome": outcome, "error": words(&failed)});
            if is_fatal(&failed) || !node.settle {
                (failed.message, failed.agent_error) =
                    (format!("{}: {}", place.id, words(&failed)), None);
                failure.borrow_mut().get_or_insert(failed);
                stop.cancel();
            }
            (index, part)
        };
        let mut parts: Vec<_> = stream::iter(places)
            .map(run)
            .buffer_unordered(node.concurrency.unwrap_or(USUAL_CONCURRENCY))
            .collect()
            .await;
        parts.sort_by_key(|(index, _)| *index);
        match failure.take() {
            Some(failure) => Err(failure),
            None => {
                self.ask(
                    attempt,
                    "join",
                    parts.into_iter().map(|(_, part)| part).collect::<Vec<_>>(),
                )
                .await
            }
        }
    }
}
