//! The page of tokens and cost.

use std::collections::{BTreeMap, BTreeSet};

use axum::response::Response;
use maud::{Html, html};
use towline_model::api::DailySpend;
use towline_model::api::pages::Spending;
use towline_model::{Spend, money};

use super::Visit;
use super::layout::listing;
use super::widgets::{at_least, cost, empty};
use crate::{DAY, Result, now, time_text};

/// As many as the styles have.
const COLOURS: usize = 6;

struct Chart<'a> {
    days: Vec<String>,
    agents: BTreeMap<&'a str, Spend>,
    spends: &'a [DailySpend],
}

pub(super) async fn page(
    Visit { tower, caller }: Visit,
    Spending { days }: Spending,
) -> Result<Response> {
    let span = days.unwrap_or(30).clamp(1, 366);
    let spends = tower.db.usage(caller.owner(), span).await?;
    let days =
        (0..i64::from(span)).rev().map(|back| time_text(now() - back * DAY)[..10].to_owned());
    let mut chart = Chart { days: days.collect(), agents: BTreeMap::new(), spends: &spends };
    spends.iter().for_each(|daily| chart.agents.entry(&daily.agent).or_default().add(&daily.spend));
    let currencies: BTreeSet<&String> =
        spends.iter().flat_map(|daily| daily.spend.costs.keys()).collect();
    let spans = html! {
        @for days in [7, 30, 90] {
            a.button.quiet href={ "/usage?days=" (days) } aria-current=[(days == span).then_some("true")] { (days) " days" }
        }
    };
    let content = html! {
        div #usage .stack data-live {
            @if spends.is_empty() {
                (empty("Nothing was used in these days", html! { "Tokens and cost appear here as agents report them." }))
            } @else {
                (chart.table())
                (chart.bars("Tokens", |spend| spend.total_tokens.unwrap_or(0) as f64, rounded))
                @for currency in currencies {
                    (chart.bars(
                        format!("Cost {currency}").trim(),
                        |spend| spend.costs.get(currency).copied().unwrap_or(0.0),
                        |amount| money([(currency, &amount)]).unwrap_or_default(),
                    ))
                }
            }
        }
    };
    Ok(listing(&caller, "/usage", spans, content))
}

fn rounded(count: f64) -> String {
    match count {
        ..1e4 => format!("{count:.0}"),
        ..1e6 => format!("{:.1}k", count / 1e3),
        _ => format!("{:.2}M", count / 1e6),
    }
}

impl Chart<'_> {
    fn colour(&self, agent: &str) -> String {
        format!(
            "series{}",
            self.agents.keys().position(|name| *name == agent).unwrap_or(0) % COLOURS
        )
    }

    fn table(&self) -> Html {
        let known = |figure: Option<String>| html! { td { @match figure { Some(text) => (text), None => span.dim { "unknown" } } } };
        html! {
            div #totals .card { table {
                thead { tr { @for name in ["Agent", "Turns", "Tokens", "Cost"] { th scope="col" { (name) } } } }
                tbody { @for (agent, spend) in &self.agents { tr {
                    th scope="row" { span class={ "swatch " (self.colour(agent)) } {} (agent) }
                    td { (spend.turns) }
                    (known(at_least(spend.total_tokens.map(|count| rounded(count as f64)), spend.turns_without_tokens)))
                    (known(cost(spend)))
                } } }
            } }
        }
    }

    /// A bar for each day, with a part for each agent. It is a unit wide for each day, and 100 high.
    fn bars(
        &self,
        title: &str,
        measure: impl Fn(&Spend) -> f64,
        word: impl Fn(f64) -> String,
    ) -> Html {
        let (mut heights, mut parts) = (vec![0.0; self.days.len()], Vec::new());
        for daily in self.spends {
            if let Ok(day) = self.days.binary_search(&daily.day) {
                heights[day] += measure(&daily.spend);
                parts.push((daily, day, heights[day]));
            }
        }
        let most = heights.into_iter().fold(0.0, f64::max);
        let scale = |amount: f64| if most > 0.0 { amount * 100.0 / most } else { 0.0 };
        html! {
            figure.card.chart id={ "chart-" (title.replace(' ', "-")) } {
                figcaption { h2 { (title) " by day" } span.dim { "at most " (word(most)) } }
                svg viewBox={ "0 0 " (self.days.len()) " 100" } preserveAspectRatio="none" role="img" aria-label={ (title) " by day and agent" } {
                    @for (daily, day, top) in parts {
                        @let amount = measure(&daily.spend);
                        rect class=(self.colour(&daily.agent)) x={ (day) ".12" } width=".76" y=(100.0 - scale(top)) height=(scale(amount)) {
                            title { (daily.day) " · " (daily.agent) " · " (word(amount)) }
                        }
                    }
                }
                div.axis.dim { span { (self.days[0]) } span { "today (UTC)" } }
            }
        }
    }
}
