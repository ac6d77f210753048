//! `acpx flow`, beyond what npm acpx has. The parity suite covers the rest.

mod extensions;
mod faults;
mod resuming;

use std::process::Child;

use serde_json::{Value, json};

use crate::sandbox::{ACPX, Ran, Sandbox, Terminal};

/// What every test's flow can use. `note` leaves a line in `log`, and `chain` joins its nodes in order.
const PRELUDE: &str = r#"
import { acp, action, checkpoint, compute, defineFlow, fanOut, shell } from "acpx/flows";
import * as fs from "node:fs";
const note = (line: unknown) => fs.appendFileSync("log", `${line}\n`);
const value = (run: any, more = {}) => compute({ run, ...more });
const chain = (nodes: any, more = {}) => {
  const ids = Object.keys(nodes);
  return defineFlow({ name: "t", startAt: ids[0], nodes, edges: ids.slice(1).map((to, at) => ({ from: ids[at], to })), ...more });
};
"#;

impl Sandbox {
    /// With Node on its PATH.
    pub(crate) fn with_node() -> Self {
        let sandbox = Self::new();
        sandbox.program("node", &format!("exec '{}' \"$@\"", crate::sandbox::node()));
        sandbox
    }

    pub(crate) fn with_flow(definition: &str) -> Self {
        let sandbox = Self::with_node();
        sandbox.write("t.flow.ts", format!("{PRELUDE}export default {definition};"));
        sandbox
    }

    fn start_flow(&self) -> Child {
        self.start(&["flow", "run", "t.flow.ts"])
    }

    fn run_flow(&self) -> Ran {
        self.finish(self.start_flow())
    }

    fn flow_outputs(&self) -> Value {
        self.json(&["flow", "run", "t.flow.ts"])["outputs"].take()
    }

    fn last_run(&self) -> String {
        self.ok(&["flow", "list", "--limit", "1"]).trim().into()
    }

    fn shown_run(&self) -> Value {
        self.json(&["flow", "show", &self.last_run()])
    }

    fn noted(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.path("log")).unwrap_or_default();
        log.lines().map(Into::into).collect()
    }
}

#[track_caller]
fn fails(ran: &Ran, code: i32, words: &str) {
    assert!(ran.code == Some(code) && ran.stderr.contains(words), "{ran}");
}

#[test]
fn runs_are_listed_and_shown() {
    let sandbox = Sandbox::with_flow(
        r#"chain({ a: value(() => 1), b: checkpoint({ summary: "look" }) }, { run: { title: "Mine" } })"#,
    );
    assert_eq!(sandbox.json(&["flow", "list"]), json!([]));
    let id = sandbox.run_flow().stdout.trim().to_owned();
    let listed = sandbox.ok(&["--format", "text", "flow", "list"]);
    assert_eq!(listed, format!("{id}\twaiting\tMine · look\n"));
    let shown = sandbox.ok(&["--format", "text", "flow", "show", &id[id.len() - 8..]]);
    assert!(shown.contains("waitingOn: b\n") && shown.contains("  a#1\tok\t"), "{shown}");
    assert_eq!(sandbox.shown_run()["outputs"]["a"], 1);
    fails(&sandbox.run(&["flow", "show", "nothing"]), 4, "flow list");
}

#[test]
fn a_flow_is_validated_and_drawn_without_being_run() {
    let sandbox = Sandbox::with_flow(
        r#"chain({ a: value(() => note("ran")), 'b"]': checkpoint(), lost: value(() => 0) },
           { edges: [{ from: "a", switch: { on: "$.x", cases: { 1: 'b"]' }, otherwise: "a" } }] })"#,
    );
    assert_eq!(sandbox.json(&["flow", "validate", "t.flow.ts"])["unreachable"], json!(["lost"]));
    let chart = sandbox.ok(&["flow", "graph", "t.flow.ts"]);
    for line in ["flowchart TD", r#"n1{{"b#34;#93;"}}"#, r#"n0 -->|"otherwise"| n0"#] {
        assert!(chart.contains(line), "{chart}");
    }
    assert!(sandbox.noted().is_empty() && !sandbox.stored("flows").exists());
    assert!(sandbox.ok(&["flow", "types"]).contains(r#"declare module "acpx/flows""#));

    sandbox.write("bad.flow.ts", "const a = 1;\nconst b: = 2;");
    fails(&sandbox.run(&["flow", "validate", "bad.flow.ts"]), 1, "bad.flow.ts:2:");
}

#[test]
fn any_module_may_import_the_helpers_and_typescript_at_any_time() {
    let sandbox = Sandbox::with_node();
    sandbox.write(
        "tsconfig.json",
        r#"{"compilerOptions": {"paths": {"@/*": ["./lib/*"]}}, /* as saved */}"#,
    );
    sandbox.write("lib/late.ts", "export enum Late { Word = 'acpx/flows' }");
    sandbox.write(
        "lib/nodes.ts",
        r#"import { compute } from "acpx/flows";
           export const a = compute({ run: async () => (await import("./late.js")).Late.Word });"#,
    );
    for (file, first) in [("t.flow.ts", ""), ("t.flow.mts", "await 0;")] {
        let rest = r#"import { defineFlow } from "acpx/flows"; import { a } from "@/nodes";
                      export default defineFlow({ name: "t", startAt: "a", nodes: { a }, edges: [] });"#;
        sandbox.write(file, format!("\u{feff}{first}{rest}").replace('\n', "\r\n"));
        assert_eq!(sandbox.json(&["flow", "run", file])["outputs"]["a"], "acpx/flows");
    }
}

#[test]
fn a_terminal_shows_progress_and_the_flows_code_keeps_its_streams() {
    let sandbox = Sandbox::with_flow(
        r#"chain({ ask: action({ run: () => new Promise((done) => {
             console.log("name?");
             process.stdin.once("data", (line) => { process.stdin.destroy(); done(`${line}`.trim()); });
           }) }) })"#,
    );
    let mut terminal = Terminal::open(&sandbox, &[ACPX, "flow", "run", "t.flow.ts"]);
    terminal.expect("name?");
    terminal.send("Ada\n");
    terminal.expect("✓ ask#1");
    terminal.expect(r#""ask": "Ada""#);
    assert_eq!(terminal.exit_code(), Some(0));
}

#[test]
fn its_sessions_are_listed_and_their_questions_wait_in_the_inbox() {
    let sandbox = Sandbox::with_flow(
        r#"chain({ a: acp({ prompt: () => "write made.txt hello" }), b: acp({ prompt: () => "say again" }) })"#,
    );
    let run = sandbox.start(&["--wait-for-approval", "flow", "run", "t.flow.ts"]);
    let (question, rows) = (sandbox.question(), sandbox.tow_json(&["ps"]));
    assert!(rows[0]["name"].as_str().unwrap().starts_with("t-main-"), "{rows}");
    assert_eq!(sandbox.shown_run()["status"], "running");
    fails(&sandbox.run(&["flow", "resume", &sandbox.last_run()]), 1, "still running");
    sandbox.tow(&["approve", question["id"].as_str().unwrap()]);
    assert_eq!(sandbox.finish(run).code, Some(0));
    assert!(sandbox.path("made.txt").exists());
    assert_eq!(sandbox.received("initialize").len(), 1, "one agent serves both nodes");
    sandbox.await_no_processes();
}
