//! The process table where there is no `/proc`.
#![cfg_attr(target_os = "linux", expect(dead_code, reason = "built here only for its test"))]

use std::process::Command;

use rustix::process::{Signal, kill_process};

use super::{Entry, Identity, MARKER, raw_pid};

const COLUMNS: &str = "pid=,ppid=,pgid=,state=,lstart=";
const MONTHS: &str = "JanFebMarAprMayJunJulAugSepOctNovDec";

fn ps(args: &[&str]) -> String {
    let output = Command::new("/bin/ps").args(args).env("LC_ALL", "C").env("TZ", "UTC").output();
    output.map_or_default(|output| String::from_utf8_lossy_owned(output.stdout))
}

fn parse(row: &str) -> Option<Entry> {
    let words: Vec<&str> = row.split_ascii_whitespace().collect();
    let [pid, parent, group, state, _weekday, month, day, time, year] = words[..] else {
        return None;
    };
    // Only the order of start times matters, so the digits will do as one number.
    let started = format!("{year}{:02}{day:0>2}{}", MONTHS.find(month)?, time.replace(':', ""));
    Some(Entry {
        identity: Identity { pid: pid.parse().ok()?, started: started.parse().ok()? },
        parent: parent.parse().ok()?,
        group: group.parse().ok()?,
        ended: state.starts_with('Z'),
    })
}

pub(super) fn entry(pid: u32) -> Option<Entry> {
    parse(&ps(&["-o", COLUMNS, "-p", &pid.to_string()]))
}

pub(super) fn all() -> Vec<Entry> {
    ps(&["-A", "-o", COLUMNS]).lines().filter_map(parse).collect()
}

pub(super) fn marker(pid: u32) -> Option<String> {
    let line = ps(&["-wwE", "-o", "command=", "-p", &pid.to_string()]);
    let value = |word: &str| Some(word.strip_prefix(MARKER)?.strip_prefix('=')?.to_owned());
    line.split_ascii_whitespace().rev().find_map(value)
}

pub(super) fn adopt_orphans() -> bool {
    false
}

pub(super) fn own_children() -> Option<Vec<u32>> {
    None
}

pub(super) fn signal(target: Identity, signal: Signal) {
    if entry(target.pid).is_some_and(|found| found.identity == target)
        && let Some(pid) = raw_pid(target.pid)
    {
        let _ = kill_process(pid, signal);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_give_start_times_that_sort() {
        let september = parse("  7  1  7 Ss  Thu Sep 30 23:59:59 2027").unwrap();
        let october = parse("812  7  7 Z+  Fri Oct  1 00:00:00 2027").unwrap();
        assert!(september.identity.started < october.identity.started);
        assert_eq!((october.identity.pid, october.parent, october.ended), (812, 7, true));
    }
}
