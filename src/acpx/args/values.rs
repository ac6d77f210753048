//! Option values. Each function gives the value or acpx's words for what is wrong with it.

use std::time::Duration;

use towline_session::config::{self, Format};

type Read<T> = Result<T, String>;

fn one_of<T: Copy>(value: &str, what: &str, names: &[(&str, T)]) -> Read<T> {
    names.iter().find(|(name, _)| *name == value).map(|(_, chosen)| *chosen).ok_or_else(|| {
        let names: Vec<&str> = names.iter().map(|(name, _)| *name).collect();
        format!("Invalid {what} \"{value}\". Expected one of: {}", names.join(", "))
    })
}

pub(crate) fn format(value: &str) -> Read<Format> {
    one_of(value, "format", &Format::NAMES)
}

pub(crate) fn fails_without_person(value: &str) -> Read<bool> {
    one_of(value, "non-interactive permission policy", &[("deny", false), ("fail", true)])
}

pub(crate) fn requires_credentials(value: &str) -> Read<bool> {
    one_of(value, "auth policy", &[("skip", false), ("fail", true)])
}

fn number(value: &str) -> Option<f64> {
    value.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

fn seconds(value: &str, what: &str, sign: &str, allowed: fn(&f64) -> bool) -> Read<Duration> {
    let seconds = number(value).filter(allowed);
    let seconds = seconds.ok_or_else(|| format!("{what} must be a {sign} number of seconds"))?;
    config::duration(seconds)
        .ok_or_else(|| format!("{what} exceeds the maximum supported timer delay"))
}

pub(crate) fn timeout(value: &str) -> Read<Duration> {
    seconds(value, "Timeout", "positive", |seconds| *seconds > 0.0)
}

pub(crate) fn ttl(value: &str) -> Read<Duration> {
    seconds(value, "TTL", "non-negative", |seconds| *seconds >= 0.0)
}

fn integer(value: &str, least: f64, problem: &str) -> Read<u64> {
    let whole = number(value).filter(|number| number.fract() == 0.0 && *number >= least);
    whole.map(|number| number as u64).ok_or_else(|| problem.to_owned())
}

pub(crate) fn max_turns(value: &str) -> Read<u64> {
    integer(value, 1.0, "Max turns must be a positive integer")
}

pub(crate) fn max_steps(value: &str) -> Read<u64> {
    integer(value, 1.0, "Max steps must be a positive integer")
}

pub(crate) fn retries(value: &str) -> Read<u64> {
    integer(value, 0.0, "Prompt retries must be a non-negative integer")
}

pub(crate) fn limit(value: &str) -> Read<u64> {
    integer(value, 1.0, "Limit must be a positive integer")
}

pub(crate) fn days(value: &str) -> Read<u64> {
    integer(value, 1.0, "--older-than must be a positive integer number of days")
}

/// A moment; a date or a time with no offset is in UTC.
pub(crate) fn date(value: &str) -> Read<jiff::Timestamp> {
    let value = value.trim();
    let day = |(format, rest)| {
        jiff::civil::Date::strptime(format, format!("{}{rest}", value.replace(',', ""))).ok()
    };
    let forms = [
        ("%Y/%m/%d", ""),
        ("%b %d %Y", ""),
        ("%B %d %Y", ""),
        ("%Y-%m-%d", "-01"),
        ("%Y-%m-%d", "-01-01"),
    ];
    let civil =
        value.parse().or_else(|error| forms.into_iter().find_map(day).map(Into::into).ok_or(error));
    let in_utc = || civil.and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time));
    value.parse().or_else(|_| in_utc()).map_err(|_| {
        "--before must be a valid date (e.g. 2026-01-01 or 2026-01-01T00:00:00Z)".to_owned()
    })
}

pub(crate) fn tools(value: &str) -> Read<Vec<String>> {
    if value.trim().is_empty() {
        return Ok(Vec::new());
    }
    let problem = "Allowed tools must be a comma-separated list without empty entries";
    value.split(',').map(|tool| filled("", tool).map_err(|_| problem.to_owned())).collect()
}

pub(crate) fn filled(what: &str, value: &str) -> Read<String> {
    Some(value.trim().to_owned())
        .filter(|v| !v.is_empty())
        .ok_or_else(|| format!("{what} must not be empty"))
}

pub(crate) fn session_name(value: &str) -> Read<String> {
    filled("Session name", value)
}

pub(crate) fn resume_id(value: &str) -> Read<String> {
    filled("Resume session id", value)
}

pub(crate) fn cursor(value: &str) -> Read<String> {
    filled("Cursor", value)
}

pub(crate) fn system_prompt(value: &str) -> Read<String> {
    filled("System prompt", value)
}

pub(crate) fn appended_prompt(value: &str) -> Read<String> {
    filled("Append system prompt", value)
}

pub(crate) fn config_option(value: &str) -> Read<(String, String)> {
    let parts = value
        .split_once('=')
        .and_then(|(key, value)| filled("", key).ok().zip(filled("", value).ok()));
    parts.ok_or_else(|| {
        "Session config option must use \"<key>=<value>\" with non-empty parts".to_owned()
    })
}
