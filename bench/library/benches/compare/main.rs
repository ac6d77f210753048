//! Compares `towline-acp` with the official Rust SDK.
//!
//! `cargo bench -p towline-bench-library -- [--check] [PART_OF_A_NAME]`
//!
//! - Both run on a single-threaded Tokio runtime, against the same peer over the same transport.
//! - Rounds alternate, and the median is shown. Connecting is not timed.
//! - A round counts only if every update and answer arrived.
//! - One request at a time over pipes mostly measures how fast the system wakes a process, so the
//!   rate with no library at all is shown too.

mod bare;
mod memory;
mod ours;
mod sdk;
mod workload;

use std::process::ExitCode;

use workload::{Library, Peer, Result, Side, Workload};

const ROUNDS: usize = 7;

/// Each row, with the least multiple of the SDK's rate that `--check` accepts.
const ROWS: [(&str, Side, Workload, f64); 7] = [
    ("client: text updates/s", Side::Client, Workload::Text(100_000), 4.0),
    ("client: mixed updates/s", Side::Client, Workload::Mixed(5_000), 4.0),
    ("client: prompt round trips/s", Side::Client, Workload::Prompts(5_000), 2.0),
    ("client: the same, 16 sessions at once", Side::Client, Workload::ParallelPrompts(16_000), 2.0),
    ("client: callback round trips/s", Side::Client, Workload::Callbacks(5_000), 2.0),
    ("agent: text updates/s", Side::Agent, Workload::Text(100_000), 4.0),
    ("agent: prompt round trips/s", Side::Agent, Workload::Prompts(5_000), 2.0),
];

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, rest @ ..] = &arguments[..]
        && flag == memory::FLAG
    {
        return memory::report_own_peak(rest).map(|()| ExitCode::SUCCESS);
    }

    let peer = Peer::build()?;
    let mut missed = Vec::new();
    println!("{:<40}{:>12}{:>14}{:>8}", "", "towline-acp", "official SDK", "ratio");
    let wanted = arguments.iter().find(|argument| !argument.starts_with('-'));
    let is_wanted = |name: &str| wanted.is_none_or(|part| name.contains(part));
    for (name, side, workload, target) in ROWS.into_iter().filter(|row| is_wanted(row.0)) {
        let [ours, sdk] = median_rates([Library::Ours, Library::Sdk], &peer, side, workload)?;
        println!("{name:<40}{ours:>12.0}{sdk:>14.0}{:>7.1}x", ours / sdk);
        if ours / sdk < target {
            missed.push(format!("{name} is under {target}x"));
        }
    }
    if is_wanted("stalled") && !memory::compare()? {
        missed.push("memory was not shown to be flat".to_owned());
    }
    let [most] = median_rates([Library::None], &peer, Side::Client, Workload::Prompts(5_000))?;
    println!("with no library, the pipes allow {most:.0} round trips/s, one at a time");
    for miss in &missed {
        println!("missed: {miss}");
    }
    let failed = !missed.is_empty() && arguments.iter().any(|argument| argument == "--check");
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn median_rates<const N: usize>(
    libraries: [Library; N],
    peer: &Peer,
    side: Side,
    workload: Workload,
) -> Result<[f64; N]> {
    let mut times = libraries.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (library, times) in libraries.into_iter().zip(&mut times) {
            times.push(workload.run(library, side, peer)?);
        }
    }
    Ok(times.map(|mut times| {
        times.sort();
        workload.operations() as f64 / times[ROUNDS / 2].as_secs_f64()
    }))
}
