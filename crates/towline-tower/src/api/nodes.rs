//! What owners do to nodes, and what nodes ask for themselves.

use towline_model::api::*;
use towline_model::link;

use super::table::Table;
use super::{Call, NodeCaller, Upgrade, User, unauthenticated};
use crate::bus::Topic;
use crate::store::TokenKind;
use crate::{Result, Tower};

pub(super) fn add(table: &mut Table) {
    table.json(|Call { tower, caller }: Call<User>, CreateJoinToken {}| async move {
        tower.db.issue(&caller.actor, TokenKind::Join, "join token").await
    });
    table.json(|Call { tower, .. }: Call<()>, call: RegisterNode| async move {
        let mut stale = unauthenticated();
        stale.message = "This join token has been used or has expired".into();
        let registration = tower.db.register(call).await?.ok_or(stale)?;
        tower.bus.publish(Topic::Node(&registration.node.id));
        Ok(registration)
    });
    table.json(|Call { tower, caller }: Call<User>, ListNodes {}| async move {
        tower.db.nodes(caller.owner()).await
    });
    table.json(|Call { tower, caller }: Call<User>, DrainNode { node_id, undo }| async move {
        let node = tower.db.node(caller.owner(), &node_id).await?;
        tower.db.drain(&caller.actor, &node.id, undo != Some(true)).await
    });
    table.json(|Call { tower, caller }: Call<User>, RotateSecret { node_id }| async move {
        revoke(&tower, &caller, &node_id, false).await
    });
    table.json(|Call { tower, caller }: Call<User>, RemoveNode { node_id }| async move {
        revoke(&tower, &caller, &node_id, true).await
    });
    table.socket(
        |Call { tower, caller }: Call<NodeCaller>, OpenNodeLink {}, upgrade: Upgrade| async move {
            Ok(upgrade.accept(link::LARGEST_MESSAGE, |socket| tower.serve_node(caller, socket)))
        },
    );
    table.json(
        |Call { tower, caller }: Call<NodeCaller>, Provide { domain, profile }| async move {
            tower.db.domain(&caller.owner, domain.as_deref()).await?;
            let profile = tower.db.profile_for_session(&caller.owner, profile.as_deref()).await?;
            Ok(Provisions { profile, linked: tower.db.link_of(&caller.id).await?.is_some() })
        },
    );
}

async fn revoke(tower: &Tower, user: &User, word: &str, remove: bool) -> Result<()> {
    let node = tower.db.node(user.owner(), word).await?;
    tower
        .db
        .revoke_node(&user.actor, &node.id, remove)
        .await
        .map(|()| tower.announce_node(user.owner(), &node.id))
}
