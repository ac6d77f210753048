//! `flow resume`

use rustix::process::Signal;
use serde_json::{Value, json};

use super::fails;
use crate::sandbox::{Ran, Sandbox, eventually, signal};

impl Sandbox {
    fn resume(&self, more: &[&str]) -> Ran {
        self.run(&[&["flow", "resume", &self.last_run()], more].concat())
    }

    #[track_caller]
    fn resumed_outputs(&self, more: &[&str]) -> Value {
        self.json(&[&["flow", "resume", &self.last_run()], more].concat())["outputs"].take()
    }
}

#[test]
fn a_checkpoint_takes_its_answer_and_the_session_and_values_go_on() {
    let sandbox = Sandbox::with_flow(
        r#"chain({
             first: acp({ prompt: () => "say one" }),
             rich: value(() => ({ when: new Date(5), seen: new Map([[1, 2]]) })),
             ask: checkpoint(),
             last: acp({ prompt: ({ outputs: { rich }, input }) => `say ${+rich.when} ${rich.seen.get(1)} ${input.go}` }),
           }, { edges: [{ from: "first", to: "rich" }, { from: "rich", to: "ask" }, { from: "ask", switch: { on: "$.go", cases: { yes: "last" } } }] })"#,
    );
    assert_eq!(sandbox.run_flow().code, Some(0));
    sandbox.await_no_processes();
    fails(&sandbox.resume(&[]), 1, "--input-json");
    assert_eq!(sandbox.shown_run()["status"], "waiting");
    assert_eq!(sandbox.resumed_outputs(&["--input-json", r#"{"go":"yes"}"#])["last"], "5 2 yes");
    assert_eq!(sandbox.prompts(), ["say one", "say 5 2 yes"]);
    assert_eq!(
        (sandbox.received("session/new").len(), sandbox.received("session/load").len()),
        (1, 1)
    );
    fails(&sandbox.resume(&[]), 2, "has completed");
}

#[test]
fn after_a_failure_only_what_failed_is_run_again() {
    let sandbox = Sandbox::with_flow(
        r#"chain({
             a: value(() => note("a")),
             all: fanOut({ concurrency: 1, items: () => ["t.flow.ts", "needed"], each: value(({ item }) => (note(item), fs.statSync(item).isFile())) }),
           })"#,
    );
    fails(&sandbox.run_flow(), 1, "flow resume");
    sandbox.write("needed", "");
    assert_eq!(sandbox.resumed_outputs(&[])["all"], json!([true, true]));
    assert_eq!(sandbox.noted(), ["a", "t.flow.ts", "needed", "needed"]);
}

#[test]
fn a_run_killed_at_each_step_in_turn_resumes_to_the_same_outputs() {
    // A step named in the file `halt` waits there to be killed.
    let flow = r#"((at = async (name, output) => {
          note(name);
          if (fs.existsSync(`halt-${name}`)) await new Promise(() => setInterval(() => {}, 1000));
          return output;
        }) => chain({
          count: value(() => at("count", { list: [1] })),
          grow: action({ run: ({ outputs }) => at("grow").then(() => outputs.count.list.push(2)) }),
          echo: shell({ exec: () => ({ command: "echo", args: ["hi"] }), parse: ({ stdout }) => at("echo", stdout) }),
          talk: acp({ prompt: () => at("prompt", "say word"), parse: (text) => at("parse", text) }),
          all: fanOut({ concurrency: 1, items: ({ outputs }) => outputs.count.list, each: value(({ item }) => at(`item${item}`, -item)) }),
          sum: value(({ outputs }) => at("sum", JSON.stringify(outputs))),
        }))()"#;
    let whole = Sandbox::with_flow(flow);
    let (outputs, steps) = (whole.flow_outputs(), whole.noted());
    assert_eq!(steps.len(), 8);
    for (place, step) in steps.iter().enumerate() {
        let sandbox = Sandbox::with_flow(flow);
        sandbox.write(format!("halt-{step}"), "");
        let run = sandbox.start_flow();
        eventually(step, || sandbox.noted().contains(step));
        signal(run.id(), Signal::KILL);
        sandbox.finish(run);
        assert_eq!(sandbox.shown_run()["status"], "killed");
        std::fs::remove_file(sandbox.path(&format!("halt-{step}"))).unwrap();
        assert_eq!(sandbox.resumed_outputs(&[]), outputs, "killed at {step}");
        // `prompt` and `parse` are one step.
        let again = if step == "parse" { place - 1 } else { place };
        assert_eq!(sandbox.noted(), [&steps[..=place], &steps[again..]].concat());
        assert_eq!(sandbox.prompts(), ["say word"], "killed at {step}");
        sandbox.await_no_processes();
    }
}

#[test]
fn a_turn_that_outlived_its_runner_is_taken_up_and_not_sent_again() {
    let prompt = "say early ; mark busy ; gate go ; say late";
    let sandbox =
        Sandbox::with_flow(&format!("chain({{ a: acp({{ prompt: () => '{prompt}' }}) }})"));
    let run = sandbox.start_flow();
    sandbox.reached("busy");
    signal(run.id(), Signal::KILL);
    sandbox.finish(run);
    sandbox.release("go");
    assert_eq!(sandbox.resumed_outputs(&[])["a"], "earlylate");
    assert_eq!(sandbox.prompts(), [prompt]);
}

#[test]
fn it_says_when_it_could_only_guess() {
    let sandbox =
        Sandbox::with_flow("chain({ a: value(() => 1), wait: checkpoint(), b: value(() => 2) })");
    sandbox.run_flow();
    let source = std::fs::read_to_string(sandbox.path("t.flow.ts")).unwrap();
    sandbox.write("t.flow.ts", source.replace("=> 2", "=> 3"));
    fails(&sandbox.resume(&[]), 1, "t.flow.ts has changed");
    assert_eq!(sandbox.resumed_outputs(&["--force"])["b"], 3);

    for (body, words) in [
        ("({ call() {} })", "the output of a cannot be restored"),
        ("new (class Own {})()", "the output of a cannot be restored"),
        ("{ process.env.MADE_HERE = 'hunter2'; }", "MADE_HERE"),
    ] {
        let sandbox =
            Sandbox::with_flow(&format!("chain({{ a: value(() => {body}), wait: checkpoint() }})"));
        sandbox.run_flow();
        fails(&sandbox.resume(&[]), 1, words);
        assert!(!sandbox.everything_stored().contains("hunter2"));
    }
}

#[test]
fn it_keeps_the_permissions_and_the_directory_that_the_run_had() {
    let sandbox = Sandbox::with_flow(
        r#"chain({ wait: checkpoint(), a: acp({ prompt: () => "write made.txt hello" }), b: value(() => note("here")) })"#,
    );
    let id = sandbox.ok(&["--approve-all", "flow", "run", "t.flow.ts"]);
    let mut elsewhere = sandbox.command(crate::sandbox::ACPX, &["flow", "resume", id.trim()]);
    assert_eq!(sandbox.execute(elsewhere.current_dir(sandbox.stored(""))).code, Some(0));
    assert!(sandbox.path("made.txt").exists() && sandbox.noted() == ["here"]);
}
