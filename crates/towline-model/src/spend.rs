//! Tokens and money, summed from what agents report.
//!
//! Agents give tokens for each turn, and cost as a running total for their session. What was never
//! reported stays unknown: it is not zero.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_acp::wire::{Frame, Kind};
use towline_acp::{Cost, Usage};

use crate::Event;

/// What some turns used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Spend {
    /// How many turns reached an agent.
    pub turns: u64,
    /// How many of them reported no tokens.
    pub turns_without_tokens: u64,
    /// How many of them reported no cost.
    pub turns_without_cost: u64,
    /// Sent to the model.
    pub input_tokens: Option<u64>,
    /// Written by the model.
    pub output_tokens: Option<u64>,
    /// Read from the provider's cache.
    pub cache_read_tokens: Option<u64>,
    /// Written to the provider's cache.
    pub cache_write_tokens: Option<u64>,
    /// In all.
    pub total_tokens: Option<u64>,
    /// Money by currency, which is empty if the agent named none.
    pub costs: BTreeMap<String, f64>,
}

impl Spend {
    /// Adds `more` to this.
    pub fn add(&mut self, more: &Self) {
        let sum =
            |a: Option<u64>, b: Option<u64>| a.map(|a| a.saturating_add(b.unwrap_or(0))).or(b);
        self.turns += more.turns;
        self.turns_without_tokens += more.turns_without_tokens;
        self.turns_without_cost += more.turns_without_cost;
        self.input_tokens = sum(self.input_tokens, more.input_tokens);
        self.output_tokens = sum(self.output_tokens, more.output_tokens);
        self.cache_read_tokens = sum(self.cache_read_tokens, more.cache_read_tokens);
        self.cache_write_tokens = sum(self.cache_write_tokens, more.cache_write_tokens);
        self.total_tokens = sum(self.total_tokens, more.total_tokens);
        more.costs.iter().for_each(|(currency, amount)| self.pay(currency, *amount));
    }

    fn pay(&mut self, currency: &str, amount: f64) {
        let total = self.costs.entry(currency.to_owned()).or_default();
        // Differences of running totals would otherwise end in a row of nines.
        *total = ((*total + amount) * 1e9).round() / 1e9;
    }
}

/// Amounts by currency; `None` if there are none.
pub fn money<'a>(costs: impl IntoIterator<Item = (&'a String, &'a f64)>) -> Option<String> {
    let amounts = costs.into_iter().map(|(currency, amount)| {
        let digits = if *amount < 1.0 { 4 } else { 2 };
        match &**currency {
            "USD" => format!("${amount:.digits$}"),
            other => format!("{amount:.digits$} {other}").trim_end().to_owned(),
        }
    });
    amounts.reduce(|all, more| all + " + " + &more)
}

/// One turn's [`Spend`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    /// When the turn began, if that is known.
    pub time: Option<String>,
    /// What it used.
    pub spend: Spend,
}

/// Follows one session's events, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meter {
    /// Oldest first.
    pub charges: Vec<Charge>,
    /// The agent's running total of cost.
    pub reading: f64,
    /// The ACP session that the reading is of.
    session: Option<String>,
    time: Option<String>,
    /// The open turn has its charge.
    charged: bool,
}

impl Meter {
    /// Whether a line of a journal can matter, told without parsing it.
    pub fn may_need(line: &[u8]) -> bool {
        const KEY: &[u8] = b"\"sessionUpdate\":\"";
        static FINDER: std::sync::LazyLock<memchr::memmem::Finder<'_>> =
            std::sync::LazyLock::new(|| memchr::memmem::Finder::new(KEY));
        let start = &line[..line.len().min(256)];
        FINDER.find(start).is_none_or(|at| line[at + KEY.len()..].starts_with(b"usage"))
    }

    /// Of every turn.
    pub fn total(&self) -> Spend {
        let mut total = Spend::default();
        self.charges.iter().for_each(|charge| total.add(&charge.spend));
        total
    }

    /// Takes in the next event.
    pub fn take(&mut self, event: &Event) {
        match event {
            Event::TurnStarted => (self.time, self.charged) = (None, false),
            Event::Aside(aside) => self.time = Some(aside.time.clone()),
            Event::Message(frame) => self.take_frame(frame),
            Event::TurnResult(_) => {}
        }
    }

    fn take_frame(&mut self, frame: &Frame) {
        let update = frame.params().get("update");
        let holder = if frame.is("session/prompt") {
            return self.begin(frame.params().get("sessionId").string());
        } else if update.get("sessionUpdate").is("usage_update") {
            update
        } else if frame.kind() == Kind::Response && frame.result().get("stopReason").exists() {
            frame.result()
        } else {
            return;
        };
        let cost = Cost::find(holder).filter(|cost| cost.amount.is_finite() && cost.amount >= 0.0);
        let before = self.reading;
        self.reading = cost.as_ref().map_or(before, |cost| cost.amount);
        // What is reported before any turn was spent elsewhere: on a fork's parent, say.
        let Some(Charge { spend, .. }) = self.charges.last_mut() else { return };
        if let Some(Cost { amount, currency }) = cost {
            // A total that falls has started again.
            let more = if amount < before { amount } else { amount - before };
            spend.pay(&currency.unwrap_or_default(), more);
            spend.turns_without_cost = 0;
        }
        if let Some(usage) = Usage::find(holder) {
            let parts = [usage.input, usage.output, usage.cache_read, usage.cache_write];
            (spend.input_tokens, spend.output_tokens) = (usage.input, usage.output);
            (spend.cache_read_tokens, spend.cache_write_tokens) =
                (usage.cache_read, usage.cache_write);
            spend.total_tokens =
                usage.total.or(parts.into_iter().flatten().reduce(u64::saturating_add));
            spend.turns_without_tokens = 0;
        }
    }

    fn begin(&mut self, session: Option<String>) {
        if std::mem::replace(&mut self.session, session)
            .is_some_and(|old| Some(old) != self.session)
        {
            self.reading = 0.0;
        }
        if !std::mem::replace(&mut self.charged, true) {
            let spend = Spend {
                turns: 1,
                turns_without_tokens: 1,
                turns_without_cost: 1,
                ..Spend::default()
            };
            self.charges.push(Charge { time: self.time.clone(), spend });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn turn(meter: &mut Meter, session: &str, cost: Option<f64>, usage: Value) {
        let update =
            json!({"sessionUpdate": "usage_update", "cost": {"amount": cost, "currency": "USD"}});
        let frames = [
            json!({"jsonrpc": "2.0", "id": 1, "method": "session/prompt", "params": {"sessionId": session}}),
            json!({"jsonrpc": "2.0", "method": "session/update", "params": {"update": update}}),
            json!({"jsonrpc": "2.0", "id": 1, "result": {"stopReason": "end_turn", "usage": usage}}),
        ];
        meter.take(&Event::TurnStarted);
        for line in frames.map(|frame| frame.to_string()) {
            assert!(Meter::may_need(line.as_bytes()));
            meter.take(&Event::Message(Frame::parse(line.into()).unwrap()));
        }
    }

    #[test]
    fn running_totals_are_summed_across_resets_and_sessions() {
        let (mut meter, tokens) = (Meter::default(), json!({"inputTokens": 10, "outputTokens": 1}));
        for (session, cost) in [("a", 0.1), ("a", 0.3), ("a", 0.2), ("b", 0.4)] {
            turn(&mut meter, session, Some(cost), tokens.clone());
        }
        let total = meter.total();
        assert_eq!((total.costs["USD"], total.total_tokens, total.turns), (0.9, Some(44), 4));
    }

    #[test]
    fn what_was_not_reported_is_unknown() {
        let mut meter = Meter::default();
        turn(&mut meter, "a", None, Value::Null);
        let total = meter.total();
        assert!(total.costs.is_empty() && total.total_tokens.is_none());
        assert_eq!((total.turns_without_cost, total.turns_without_tokens), (1, 1));
    }
}
