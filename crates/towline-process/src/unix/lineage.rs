//! Whether another process is one that this process started.

use super::{guard, table};

/// How a process stands to this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lineage {
    /// It does not descend from this one.
    Stranger,
    /// It is, or descends from, our child with this pid. Under a [`Guard`](crate::Guard) on Linux
    /// no descendant escapes this by losing its parent.
    Under(u32),
    /// It has gone, or carries our mark and has lost its way back to us.
    Unknown,
}

impl Lineage {
    /// Of the process `pid`.
    pub fn of(pid: u32) -> Self {
        let Some((own, mut row)) = table::entry(std::process::id()).zip(table::entry(pid)) else {
            return Self::Unknown;
        };
        // A descendant is never older than its ancestor.
        while row.identity.started >= own.identity.started && row.parent != 0 {
            if row.parent == own.identity.pid {
                return Self::Under(row.identity.pid);
            }
            row = match table::entry(row.parent) {
                Some(parent) => parent,
                // The parent has just died, which gives the process a new one.
                None if table::entry(row.identity.pid)
                    .is_none_or(|now| now.parent != row.parent) =>
                {
                    return Self::of(pid);
                }
                None => break,
            };
        }
        let marked = table::marker(pid).is_some_and(|tags| tags.contains(guard::process_tag()));
        if marked { Self::Unknown } else { Self::Stranger }
    }
}
