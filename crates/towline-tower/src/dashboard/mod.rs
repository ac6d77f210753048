//! The dashboard: pages rendered here, and scripts that keep them fresh.
//!
//! - What an agent or a user wrote is escaped by the templates. Only [`markdown`] makes markup of it.
//! - A page loads nothing from another host, and runs no script but ours.
//! - A page shows state, not a series of changes, so one that was cut off only has to look again.

mod assets;
mod changes;
mod conversation;
mod fleet;
mod layout;
mod live;
mod markdown;
mod profiles;
mod records;
mod screen;
mod session;
mod start;
mod usage;
mod widgets;

use axum::response::Response;
pub(crate) use layout::refusal;
pub(crate) use live::Live;
use towline_model::api::{Endpoint, Raw};

use crate::Result;
use crate::api::{Call, Table, User};

type Visit = Call<User>;

pub(crate) fn add(table: &mut Table) {
    table.raw("text/plain", |_: Call<()>, asset, _| std::future::ready(assets::serve(asset)));
    table.socket(changes::tell);
    page(table, fleet::home);
    page(table, fleet::inbox);
    page(table, fleet::nodes);
    page(table, start::page);
    page(table, session::page);
    page(table, session::earlier);
    page(table, records::tasks);
    page(table, records::artifacts);
    page(table, records::audit);
    page(table, profiles::page);
    page(table, usage::page);
}

fn page<E, F>(table: &mut Table, render: fn(Visit, E) -> F)
where
    E: Endpoint<Output = Raw>,
    F: Future<Output = Result<Response>> + Send + 'static,
{
    table.raw("text/html", move |visit, arguments, _| render(visit, arguments));
}
