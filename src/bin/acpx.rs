//! Runs coding agents from the command line; a drop-in for npm acpx.

fn main() -> std::process::ExitCode {
    towline::acpx::main().into()
}
