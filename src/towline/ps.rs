//! `ps`

use jiff::Timestamp;
use serde::Serialize;
use towline_model::api::SESSION_PREFIX;
use towline_model::text::{cut, inline};
use towline_model::{Failure, State};
use towline_session::Row;

use super::show::{self, Price, Tone};
use super::{Context, notice};

/// Stopped sessions pile up, and would push the live ones off the screen.
const MOST_STOPPED: usize = 15;
const SHORT_ID: usize = 8;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    #[serde(flatten)]
    row: &'a Row,
    seconds_since_last_frame: Option<u64>,
    #[serde(flatten)]
    price: Price<'a>,
}

fn costs(row: &Row) -> impl Iterator<Item = (&String, &f64)> {
    row.costs.iter().map(|(currency, amount)| (currency, amount))
}

pub(super) async fn run(context: &Context, all: bool) -> Result<u8, Failure> {
    let (listing, now, paint) = (context.fleet.list(all).await?, Timestamp::now(), context.paint);
    listing.problems.iter().for_each(notice);
    let mut rows = listing.items;
    let quiet = |row: &Row| show::seconds_since(&row.last_frame_at, now);
    if context.json {
        let lines = rows.iter().map(|row| Line {
            row,
            seconds_since_last_frame: quiet(row),
            price: Price::of(costs(row)),
        });
        return context.answer(&lines.collect::<Vec<_>>(), String::new);
    }
    let mut ids: Vec<String> = rows.iter().map(|row| row.id.clone()).collect();
    ids.sort_unstable();
    let (count, mut dormant) = (rows.len(), 0);
    rows.retain(|row| {
        let plain = row.status.state == State::Stopped && row.status.queued == 0 && !row.supervised;
        dormant += usize::from(plain);
        all || !plain || dormant <= MOST_STOPPED
    });
    let cells = rows.iter().map(|row| {
        let or_dash = |text: Option<String>| {
            text.map_or(paint.line(Tone::Dim, "-"), |text| paint.line(Tone::Plain, &text))
        };
        [
            paint.line(Tone::Plain, short_id(&row.id, &ids)),
            or_dash(row.name.clone()),
            paint.line(Tone::Plain, &cut(&row.agent, 24)),
            if row.node_away {
                paint.line(Tone::Yellow, "away")
            } else {
                paint.line(row.status.state.into(), row.status.state.name())
            },
            or_dash((row.status.queued > 0).then(|| row.status.queued.to_string())),
            or_dash(quiet(row).map(show::span)),
            or_dash(show::money(costs(row))),
            paint.line(Tone::Plain, &show::place_on(row.node.as_deref(), &row.cwd)),
        ]
    });
    context.print(&show::table(
        paint,
        ["ID", "NAME", "AGENT", "STATE", ">QUEUED", ">QUIET", ">COST", "DIRECTORY"],
        cells,
    ))?;
    for (row, error) in rows.iter().filter_map(|row| Some((row, row.status.error.as_ref()?))) {
        notice(format_args!("{}: {}", row.name.as_ref().unwrap_or(&row.id), inline(error, 600)));
    }
    if count > rows.len() {
        notice(format_args!(
            "{} more are stopped; `towline ps --all` lists them",
            count - rows.len()
        ));
    } else if count == 0 {
        notice("no sessions; `towline run claude` starts one");
    }
    Ok(0)
}

/// A start of `id` that no other of `sorted` has.
fn short_id<'a>(id: &'a str, sorted: &[String]) -> &'a str {
    let at = sorted.partition_point(|other| **other < *id);
    let neighbours = [at.checked_sub(1), Some(at + 1)].into_iter().filter_map(|at| sorted.get(at?));
    let shared =
        neighbours.map(|other| id.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count());
    &id[..id.ceil_char_boundary(
        (SHORT_ID + if id.starts_with(SESSION_PREFIX) { SESSION_PREFIX.len() } else { 0 })
            .max(shared.max().unwrap_or(0) + 1),
    )]
}
