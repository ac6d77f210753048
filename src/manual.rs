//! Man pages, from the same descriptions as `--help`.

use std::io;
use std::path::Path;

use clap::CommandFactory;

/// Writes a page for each program, and for each of its commands.
pub(crate) fn write(folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let programs = [
        crate::towline::Cli::command(),
        crate::acpx::described(),
        crate::acpxd::Cli::command(),
        crate::spawn::Cli::command(),
    ];
    programs.into_iter().try_for_each(|program| clap_mangen::generate_to(program, folder))
}
