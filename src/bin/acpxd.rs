//! Serves this machine's sessions over MCP and remote ACP, and restarts supervised ones.

fn main() -> std::process::ExitCode {
    towline::acpxd::main().into()
}
