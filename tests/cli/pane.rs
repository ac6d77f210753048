//! Ends of a Zellij pane that the real one cannot be made to stage. `suites/zellij` has the rest.

use crate::sandbox::{Sandbox, eventually};

/// A session on a pane whose subscription ends with success, after which Zellij lists no panes.
/// `listed` is what it then says of its sessions.
fn after_losing_the_pane(listed: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let script = format!(
        r#"case "$*" in
--version) echo zellij 0.44.0 ;;
list-sessions*) if [ -e lost ]; then echo '{listed}'; else echo 'deck [Created 1s ago]'; fi ;;
*list-panes*) [ ! -e lost ] && echo '[{{"id":1,"is_plugin":false,"exited":false,"is_held":false}}]' ;;
*subscribe*) until [ -e lose ]; do sleep 0.02; done; touch lost ;;
esac"#
    );
    sandbox.program("zellij", &script);
    sandbox.tow(&["run", "zellij", "--pane", "1", "--name", "p", "--detach"]);
    sandbox.write("lose", "");
    sandbox
}

#[test]
fn a_session_that_zellij_has_ended_is_a_clean_end() {
    let sandbox = after_losing_the_pane("deck [Created 1s ago] (EXITED - attach to resurrect)");
    sandbox.row_when("p", "terminated");
}

#[test]
fn a_pane_that_is_out_of_reach_is_a_failure() {
    let sandbox = after_losing_the_pane("deck [Created 1s ago]");
    eventually("it is told", || sandbox.tow(&["logs", "p"]).contains("exited with code 1"));
    assert_ne!(sandbox.tow_json(&["ps", "--all"])[0]["state"], "terminated");
}
