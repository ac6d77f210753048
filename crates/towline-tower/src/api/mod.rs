//! The routes. One can be served only by being in this table, which checks its caller and puts it in
//! the OpenAPI document. Anything else is refused.

mod access;
mod accounts;
mod approvals;
mod nodes;
mod records;
mod sessions;
mod table;
mod tools;

use std::sync::Arc;

pub(crate) use access::{Limiter, NodeCaller, User, unauthenticated};
use axum::Router;
use axum::response::IntoResponse;
use serde_json::json;
pub(crate) use table::{Call, Table, Upgrade};
use towline_model::api::{Health, Metrics};

use crate::db::sql;
use crate::{Tower, viewers};

pub(crate) fn router(tower: &Arc<Tower>) -> Router {
    let mut table = Table::default();
    table.json(|Call { tower, .. }: Call<()>, Health {}| async move {
        tower
            .db
            .one::<(String,)>(sql!("SELECT name FROM users LIMIT 1"))
            .await
            .map(|_| json!({"status": "ok"}))
    });
    table.raw("text/plain", |Call { tower, .. }: Call<User>, Metrics {}, _| async move {
        Ok(tower.metrics_text().into_response())
    });
    accounts::add(&mut table);
    nodes::add(&mut table);
    sessions::add(&mut table);
    approvals::add(&mut table);
    records::add(&mut table);
    table.json(tools::call);
    table.socket(viewers::attach);
    table.socket(viewers::follow);
    table.socket(viewers::acp);
    table.raw("text/event-stream", viewers::stream);
    crate::dashboard::add(&mut table);
    table.into_router(tower)
}
