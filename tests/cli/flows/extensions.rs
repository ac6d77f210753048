//! Fan-outs, retries, models, `otherwise` and the step limit.

use serde_json::json;

use super::fails;
use crate::sandbox::Sandbox;

#[test]
fn branches_run_at_once_in_sessions_of_their_own() {
    let sandbox = Sandbox::with_flow(
        r#"chain({ both: fanOut({ branches: {
             one: acp({ prompt: () => "mark one ; gate go ; say 1" }),
             two: acp({ prompt: () => "mark two ; gate go ; say 2", parse: Number }),
             three: shell({ exec: () => ({ command: "echo", args: ["3"] }), parse: ({ stdout }) => stdout }),
           } }) })"#,
    );
    let run = sandbox.start_flow();
    sandbox.reached("one");
    sandbox.reached("two");
    sandbox.release("go");
    assert_eq!(sandbox.finish(run).code, Some(0));
    assert_eq!(
        sandbox.shown_run()["outputs"],
        json!({"both": {"one": "1", "two": 2, "three": "3\n"}})
    );
    sandbox.await_no_processes();
}

#[test]
fn a_list_keeps_its_order_and_its_limit() {
    let sandbox = Sandbox::with_flow(
        r#"((busy = 0, most = 0) => chain({
             all: fanOut({ items: () => Array(50).keys(), concurrency: 3, each: value(async ({ item, index }) => {
               most = Math.max(most, ++busy);
               await new Promise((done) => (item < 3 ? (globalThis.held ??= []).push(done) === 3 && held.reverse().forEach((go) => go()) : setImmediate(done)));
               busy--;
               return item + index;
             }) }),
             none: fanOut({ items: () => [], each: value(() => 0) }),
             most: value(() => most),
           }))()"#,
    );
    let doubled: Vec<_> = (0..50).map(|item| item * 2).collect();
    assert_eq!(sandbox.flow_outputs(), json!({"all": doubled, "none": [], "most": 3}));
}

#[test]
fn a_failed_branch_stops_the_others_unless_they_are_to_settle() {
    let sandbox = Sandbox::with_flow(
        r#"chain({ all: fanOut({ branches: {
             slow: shell({ exec: () => ({ command: "sleep", args: ["600"] }) }),
             bad: value(() => { throw new Error("no good"); }),
           } }) })"#,
    );
    fails(&sandbox.run_flow(), 1, "all/bad: no good");
    sandbox.await_no_processes();

    let sandbox = Sandbox::with_flow(
        r#"chain({ all: fanOut({ settle: true, items: () => ["1", "["], each: value(({ item }) => JSON.parse(item)) }) })"#,
    );
    let parts = &sandbox.flow_outputs()["all"];
    assert_eq!(
        (&parts[0], &parts[1]["outcome"]),
        (&json!({"outcome": "ok", "output": 1}), &json!("failed"))
    );
}

#[test]
fn a_node_is_retried_as_often_as_it_allows() {
    let flow = |retries| {
        Sandbox::with_flow(&format!(
            "((tries = 0) => chain({{ a: value(() => {{ if (++tries < 3) throw new Error('not yet'); return tries; }},
               {{ retries: {retries}, retryDelayMs: 1 }}) }}))()"
        ))
    };
    assert_eq!(flow(2).flow_outputs(), json!({"a": 3}));
    fails(&flow(1).run_flow(), 1, "not yet");
}

#[test]
fn a_nodes_model_is_for_that_node_alone() {
    let sandbox = Sandbox::with_flow(
        r#"chain({ a: acp({ prompt: () => "state", model: "large" }), b: acp({ prompt: () => "state" }) })"#,
    );
    sandbox.agent_flags(&["--config"]);
    let outputs = sandbox.flow_outputs();
    let has = |node: &str, model| outputs[node].as_str().unwrap().contains(model);
    assert!(has("a", "large") && !has("b", "large"), "{outputs}");
}

#[test]
fn otherwise_takes_any_other_value_but_no_failure() {
    let flow = |body: &str, on: &str| {
        Sandbox::with_flow(&format!(
            r#"chain({{ a: value(() => {body}), named: value(() => 1), other: value(() => 2) }},
               {{ edges: [{{ from: "a", switch: {{ on: "{on}", cases: {{ x: "named" }}, otherwise: "other" }} }}] }})"#
        ))
    };
    assert_eq!(flow("({})", "$.route").flow_outputs(), json!({"a": {}, "other": 2}));
    fails(&flow("{ throw new Error('broke'); }", "$result.outcome").run_flow(), 1, "broke");
}

#[test]
fn a_loop_ends_at_the_step_limit_and_goes_on_under_a_higher_one() {
    let sandbox = Sandbox::with_flow(
        r#"chain({ a: value(({ outputs }) => (outputs.a ?? 0) + 1) }, { maxSteps: 5, edges: [{ from: "a", to: "a" }] })"#,
    );
    fails(&sandbox.run_flow(), 1, "limit of 5 steps");
    fails(
        &sandbox.run(&["flow", "resume", &sandbox.last_run(), "--max-steps", "8"]),
        1,
        "limit of 8 steps",
    );
    assert_eq!(sandbox.shown_run()["outputs"]["a"], 8);
}
