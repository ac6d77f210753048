//! Peak memory under a stalled consumer. A peak never falls, so each figure takes a process.

use std::process::Command;

use crate::workload::{Library, Peer, Result, Side, Workload};

pub(crate) const FLAG: &str = "--stalled";
const SIZES: [usize; 2] = [50_000, 500_000];
/// What the allocator may add between the sizes. The larger stream is over 90 MiB longer.
const FLAT_MIB: f64 = 1.0;

/// Prints a row for each size, and returns whether ours stayed flat.
pub(crate) fn compare() -> Result<bool> {
    if !cfg!(target_os = "linux") {
        println!("peak memory is measured on Linux only");
        return Ok(false);
    }
    let mut peaks = Vec::new();
    for size in SIZES {
        let (ours, sdk) = (peak_mib("ours", size)?, peak_mib("sdk", size)?);
        let name = format!("stalled, {size} updates: peak MiB");
        println!("{name:<40}{ours:>12.1}{sdk:>14.1}");
        peaks.push(ours);
    }
    Ok(peaks[1] - peaks[0] <= FLAT_MIB)
}

fn peak_mib(library: &str, size: usize) -> Result<f64> {
    let output =
        Command::new(std::env::current_exe()?).args([FLAG, library, &size.to_string()]).output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().parse::<f64>()? / 1024.0)
}

/// Runs one stalled turn, and prints this process's peak in KiB.
pub(crate) fn report_own_peak(arguments: &[String]) -> Result<()> {
    let [library, size] = arguments else { return Err("expected a library and a size".into()) };
    let library = if library == "ours" { Library::Ours } else { Library::Sdk };
    Workload::Stalled(size.parse()?).run(library, Side::Client, &Peer::built())?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_circumfix("VmHWM:", "kB"));
    println!("{}", peak.ok_or("the kernel reports no peak")?);
    Ok(())
}
