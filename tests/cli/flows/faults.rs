//! Nothing that a flow's code does leaves its run without a true status.

use super::fails;
use crate::sandbox::{ACPX, Sandbox};

#[test]
fn code_that_never_yields_or_ends_its_process_fails_the_run() {
    let cases = [
        ("{ for (;;); }", 300, 3, "timed_out", "Timed out after 300ms"),
        ("process.exit(0)", 0, 1, "failed", "exited with code 0"),
        ("process.kill(process.pid, 'SIGKILL')", 0, 1, "failed", "SIGKILL"),
        (
            "new Promise(() => setImmediate(() => { throw new Error('stray'); }))",
            0,
            1,
            "failed",
            "stray",
        ),
        ("new Promise(() => Promise.reject(new Error('unheard')))", 0, 1, "failed", "unheard"),
    ];
    for (body, limit, code, status, words) in cases {
        let sandbox = Sandbox::with_flow(&format!(
            "chain({{ a: value(() => {body}, {{ timeoutMs: {limit} }}), b: value(() => note('after')) }})"
        ));
        fails(&sandbox.run_flow(), code, words);
        assert_eq!(sandbox.shown_run()["status"], status, "{body}");
        assert!(sandbox.noted().is_empty());
        sandbox.await_no_processes();
    }
}

#[test]
fn without_node_it_says_what_to_install() {
    let sandbox = Sandbox::with_flow("chain({ a: value(() => 1) })");
    let mut command = sandbox.command(ACPX, &["flow", "run", "t.flow.ts"]);
    fails(&sandbox.execute(command.env("PATH", sandbox.path("none"))), 1, "Install Node.js 26");
}

#[test]
fn an_older_node_is_refused_before_the_flow_is_loaded() {
    let sandbox = Sandbox::with_flow("chain({ a: value(() => 1) })");
    let older = "--import=data:text/javascript,Object.defineProperty(process.versions,'node',{value:'24.9.0'})";
    let mut command = sandbox.command(ACPX, &["flow", "run", "t.flow.ts"]);
    fails(&sandbox.execute(command.env("NODE_OPTIONS", older)), 1, "need Node.js 26 or later");
}

#[test]
fn a_cancelled_or_crashed_turn_is_no_success() {
    for (prompt, words) in
        [("say half ; crash 7", "7"), (r#"result {"stopReason":"cancelled"}"#, "cancelled")]
    {
        let sandbox =
            Sandbox::with_flow(&format!("chain({{ a: acp({{ prompt: () => '{prompt}' }}) }})"));
        fails(&sandbox.run_flow(), 1, words);
        assert_eq!(sandbox.shown_run()["status"], "failed");
        sandbox.await_no_processes();
    }
}
