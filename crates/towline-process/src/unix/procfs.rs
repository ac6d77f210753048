//! The process table on Linux.

use std::fs;

use rustix::process::{PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use super::{Entry, Identity, MARKER, raw_pid};

pub(super) fn entry(pid: u32) -> Option<Entry> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, in brackets, may hold any bytes.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().collect();
    // A zombie with more than one thread has only lost its first.
    let ended = matches!(*fields.first()?, "Z" | "X") && *fields.get(17)? == "1";
    Some(Entry {
        identity: Identity { pid, started: fields.get(19)?.parse().ok()? },
        parent: fields.get(1)?.parse().ok()?,
        group: fields.get(2)?.parse().ok()?,
        ended,
    })
}

pub(super) fn all() -> Vec<Entry> {
    let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
    folders.filter_map(|folder| entry(folder.file_name().to_str()?.parse().ok()?)).collect()
}

/// The value of [`MARKER`] that the process was started with.
pub(super) fn marker(pid: u32) -> Option<String> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value = environment
        .split(|&byte| byte == 0)
        .find_map(|pair| pair.strip_prefix(MARKER.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

/// Makes orphaned descendants our children instead of init's.
pub(super) fn adopt_orphans() -> bool {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).is_ok()
}

/// The children of our first thread, to which the kernel gives orphans.
pub(super) fn own_children() -> Option<Vec<u32>> {
    let list = fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id()));
    Some(list.ok()?.split_ascii_whitespace().filter_map(|pid| pid.parse().ok()).collect())
}

pub(super) fn signal(target: Identity, signal: Signal) {
    let Some(pid) = raw_pid(target.pid) else { return };
    // Opened before the check, the descriptor cannot come to mean another process after it.
    let handle = pidfd_open(pid, PidfdFlags::empty());
    if entry(target.pid).is_some_and(|found| found.identity == target) {
        let _ = match handle {
            Ok(handle) => pidfd_send_signal(handle, signal),
            Err(_) => kill_process(pid, signal),
        };
    }
}
