//! `usage`

use std::collections::BTreeMap;

use serde::Serialize;
use towline_model::{Failure, Spend, time_text};

use super::args::{Grouping, Usage};
use super::show::{self, Price, Tone};
use super::{Context, mention, notice};

const UNKNOWN: &str = "unknown";

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    key: BTreeMap<&'a str, Option<&'a str>>,
    #[serde(flatten)]
    spend: &'a Spend,
    #[serde(flatten)]
    price: Price<'a>,
}

pub(super) async fn run(context: &Context, args: &Usage) -> Result<u8, Failure> {
    let (host, since) = (&context.host, args.since.map(time_text));
    let only = match &args.session {
        Some(word) => Some(context.find(word).await?.head()?.clone()),
        None => None,
    };
    let listing = host
        .store
        .meters(|session| only.as_ref().is_none_or(|only| only.acpx_record_id == session.id))?;
    let (mut groups, mut name_of) =
        (BTreeMap::<(Option<String>, Option<String>), Spend>::new(), host.agent_names()?);
    let mut timeless = 0;
    for (session, meter) in &listing.sessions {
        let agent = name_of(&session.agent);
        for charge in &meter.charges {
            if let Some(since) =
                since.as_ref().filter(|since| charge.time.as_ref().is_none_or(|time| time < *since))
            {
                timeless += usize::from(charge.time.is_none() && session.last_used_at >= *since);
                continue;
            }
            let key = match args.by {
                Grouping::Agent => (Some(agent.clone()), None),
                Grouping::Session => (Some(session.id.clone()), session.name.clone()),
                Grouping::Day => (
                    charge
                        .time
                        .as_deref()
                        .and_then(show::local)
                        .map(|time| time.date().to_string()),
                    None,
                ),
            };
            groups.entry(key).or_default().add(&charge.spend);
        }
    }
    let column = match args.by {
        Grouping::Agent => "agent",
        Grouping::Session => "session",
        Grouping::Day => "day",
    };
    let lines = groups.iter().map(|((key, name), spend)| {
        let name = (args.by == Grouping::Session).then_some(("name", name.as_deref()));
        Line {
            key: [(column, key.as_deref())].into_iter().chain(name).collect(),
            spend,
            price: Price::of(&spend.costs),
        }
    });
    context.answer(&lines.collect::<Vec<_>>(), || {
        let mut total = Spend::default();
        groups.values().for_each(|spend| total.add(spend));
        let rows = groups.iter().map(|((key, name), spend)| {
            (name.as_deref().or(key.as_deref()).unwrap_or(UNKNOWN), spend)
        });
        let rows = rows.chain((groups.len() > 1).then_some(("total", &total)));
        let headings =
            [&*column.to_uppercase(), ">TURNS", ">INPUT", ">OUTPUT", ">CACHED", ">TOKENS", ">COST"];
        show::table(context.paint, headings, rows.map(|(name, spend)| cells(context, name, spend)))
    })?;
    mention(&listing.unreadable);
    if timeless > 0 {
        notice(format_args!("{timeless} turns that npm acpx ran have no time, and are left out"));
    }
    Ok(u8::from(!listing.unreadable.is_empty()))
}

fn cells(context: &Context, name: &str, spend: &Spend) -> [String; 7] {
    let paint = context.paint;
    // A sum that some turns are missing from is only the least that it can be.
    let figure = |known: Option<String>, missing: u64| match known {
        Some(text) => {
            paint.line(Tone::Plain, &format!("{}{text}", if missing > 0 { "≥" } else { "" }))
        }
        None => paint.line(Tone::Dim, UNKNOWN),
    };
    let tokens = |count: Option<u64>| {
        figure(count.map(|count| count.to_string()), spend.turns_without_tokens)
    };
    [
        paint.line(Tone::Plain, name),
        spend.turns.to_string(),
        tokens(spend.input_tokens),
        tokens(spend.output_tokens),
        tokens(spend.cache_read_tokens),
        tokens(spend.total_tokens),
        figure(show::money(&spend.costs), spend.turns_without_cost),
    ]
}
