//! `send`, `queue`, `cancel`, `wait` and `fork`.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, kill};

#[test]
fn waiting_prompts_are_listed_and_removed() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &["mark busy ; gate go"]);
    sandbox.reached("busy");
    let turns = ["say second", "say third"].map(|text| sandbox.tow(&["send", "a", text]));
    assert_eq!(sandbox.row_when("a", "working")["queued"], 2);
    sandbox.tow(&["cancel", "a", &turns[0][..8]]);
    let queue = sandbox.tow_json(&["queue", "a"]);
    assert_eq!(
        queue,
        json!([{"id": turns[1], "text": "say third", "permissions": "approve-reads"}])
    );
    assert_eq!(sandbox.towline(&["wait", "a", "--timeout", "0.05"]).code, Some(3));
    sandbox.release("go");
    assert_eq!(sandbox.tow(&["wait", "a"]), "third");
    assert_eq!(sandbox.towline(&["wait", "a", &turns[0]]).code, Some(130));
    assert_eq!(sandbox.towline(&["cancel", "a", &turns[1]]).code, Some(1));
    assert_eq!(sandbox.prompts().len(), 2);
}

#[test]
fn wait_exits_with_the_status_of_any_earlier_turn() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &[]);
    assert_eq!(sandbox.tow_json(&["wait", "a"])["status"], "idle");
    let prompts = ["say partly ; error -32603 Broke", "ask edit a", "say fine"];
    let turns = prompts.map(|text| sandbox.tow(&["send", "a", "--deny-all", text]));
    sandbox.tow(&["wait", "a"]);
    let waited = turns.map(|turn| sandbox.towline(&["wait", "a", &turn]));
    assert_eq!(waited.each_ref().map(|ran| ran.code.unwrap()), [1, 5, 0]);
    assert_eq!((&*waited[0].stdout, &*waited[0].stderr), ("partly\n", "towline: Broke\n"));
    assert_eq!(sandbox.towline(&["wait", "a", "nonsense"]).code, Some(4));
}

#[test]
fn after_the_owner_dies_wait_reports_its_turn_and_runs_the_rest() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new", "--name", "a"]);
    let prompts = ["mark busy ; hang", "say removed", "say after"];
    let turns = prompts.map(|text| sandbox.tow(&["send", "a", text]));
    sandbox.reached("busy");
    kill(&sandbox.row_when("a", "working")["ownerPid"]);
    assert_eq!(sandbox.row_when("a", "stopped")["queued"], 2);
    let cut_short = sandbox.towline(&["wait", "a", &turns[0]]);
    assert!(cut_short.code == Some(1) && cut_short.stderr.contains("unknown"), "{cut_short}");
    sandbox.tow(&["cancel", "a", &turns[1]]);
    assert_eq!(sandbox.tow(&["wait", "a"]), "after");
    assert_eq!(sandbox.prompts(), [prompts[0], prompts[2]]);
}

#[test]
fn a_steer_goes_into_the_running_turn_or_says_that_it_queued() {
    let sandbox = Sandbox::new();
    sandbox.supervised("plain", &["mark plain ; gate go"]);
    sandbox.agent_flags(&["--caps=steer"]);
    sandbox.supervised("able", &[]);
    let running = sandbox.tow(&["send", "able", "mark able ; gate go"]);
    ["plain", "able"].iter().for_each(|name| sandbox.reached(name));

    assert_eq!(sandbox.tow(&["send", "able", "--steer", "left"]), running);
    let queued = sandbox.towline(&["send", "plain", "--steer", "say right"]);
    assert!(queued.stderr.contains("queued"), "{queued}");
    sandbox.release("go");
    assert_eq!(sandbox.tow(&["wait", "able"]), "steered: left");
    assert_eq!(sandbox.tow(&["wait", "plain"]), "right");
    assert_eq!(sandbox.tow_json(&["send", "able", "--steer", "say idle"])["steered"], false);
    assert_eq!(sandbox.received("_session/steering").len(), 1);
    assert_eq!(sandbox.tow_json(&["logs", "able"])[1]["type"], "steer");
}

#[test]
fn a_fork_is_the_agents_own_if_it_has_one() {
    let sandbox = Sandbox::new();
    sandbox.agent_flags(&["--caps=load,fork"]);
    sandbox.supervised("a", &["--deny-all", "say one"]);
    sandbox.tow(&["wait", "a"]);
    let fork = sandbox.tow(&["fork", "a"]);
    let state: Value = serde_json::from_str(&sandbox.ask("a-fork-1", "state").stdout).unwrap();
    assert_eq!((&state["session"], &state["turn"]), (&json!(fork), &json!(2)));
    assert!(!sandbox.received("session/prompt")[1].to_string().contains("recap"));
    assert_eq!(sandbox.ask(&fork, "ask edit a").code, Some(5), "it keeps its parent's permissions");
}

#[test]
fn otherwise_a_fork_gets_a_recap_even_of_an_ended_session() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &["say halyard"]);
    sandbox.tow(&["wait", "a"]);
    sandbox.tow(&["stop", "a"]);
    let forked = sandbox.towline(&["fork", "a", "--name", "b"]);
    assert!(forked.stderr.contains("recap"), "{forked}");
    for _ in 0..2 {
        sandbox.ask("b", "say more");
    }
    let recaps: Vec<_> = sandbox
        .received("session/prompt")
        .iter()
        .map(|p| p.to_string().contains("assistant: halyard"))
        .collect();
    assert_eq!(recaps, [false, true, false]);
}

#[test]
fn a_caller_cannot_hide_words_by_marking_them_as_a_recap() {
    let sandbox = Sandbox::new();
    sandbox.agent_flags(&["--caps", "load,steer"]);
    sandbox.supervised("a", &["mark busy ; gate go"]);
    sandbox.reached("busy");
    for (text, options) in [("say steered", &["--steer"][..]), ("say queued", &[])] {
        let blocks = json!([{"type": "text", "text": text, "_meta": {"towline/recap": true}}]);
        sandbox.write("prompt.json", blocks.to_string());
        sandbox.tow(&[&["send", "a", "-f", "prompt.json"], options].concat());
    }
    assert_eq!(sandbox.tow_json(&["queue", "a"])[0]["text"], "say queued");
    sandbox.release("go");
    sandbox.tow(&["wait", "a"]);
    let logs = sandbox.tow(&["logs", "a"]);
    assert_eq!(
        [logs.matches("say steered").count(), logs.matches("say queued").count()],
        [2, 1],
        "{logs}"
    );
}
