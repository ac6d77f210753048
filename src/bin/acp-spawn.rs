//! Runs one agent and reports it as JSON lines.

fn main() -> std::process::ExitCode {
    towline::spawn::main().into()
}
