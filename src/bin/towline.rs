//! Shows, steers and approves every agent on this machine.

fn main() -> std::process::ExitCode {
    towline::towline::main().into()
}
