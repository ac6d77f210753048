//! What an agent is given: a profile, and the tower's tools.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::cluster::Cluster;
use crate::sandbox::{Sandbox, eventually, kill};

/// The MCP server that an agent was last told to start.
struct Tools(Child, BufReader<ChildStdout>);

impl Tools {
    fn of_latest(node: &Sandbox) -> Self {
        let opened = node
            .frames()
            .into_iter()
            .rfind(|frame| frame["params"]["mcpServers"].is_array())
            .unwrap();
        let server = opened["params"]["mcpServers"]
            .as_array()
            .unwrap()
            .iter()
            .find(|server| server["name"] == "towline")
            .unwrap();
        let args: Vec<_> =
            server["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect();
        let mut child = node
            .command(server["command"].as_str().unwrap(), &args)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut tools = Self(child, output);
        tools.request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "0"}}));
        tools
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        writeln!(
            self.0.stdin.as_mut().unwrap(),
            "{}",
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        )
        .unwrap();
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["result"].take()
    }

    fn attempt(&mut self, name: &str, arguments: Value) -> Result<Value, String> {
        let result = self.request("tools/call", json!({"name": name, "arguments": arguments}));
        let text = result["content"][0]["text"].as_str().unwrap();
        if result["isError"] == true {
            Err(text.into())
        } else {
            Ok(serde_json::from_str(text).unwrap())
        }
    }

    #[track_caller]
    fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.attempt(name, arguments).unwrap()
    }
}

fn agent(cluster: &Cluster, name: &str, domain: &str) -> (String, Tools) {
    (cluster.start(name, &["--domain", domain]), Tools::of_latest(&cluster.node))
}

#[test]
fn a_profile_and_the_tools_are_given_again_after_every_restart() {
    let cluster = Cluster::with(&[], &["--allow-profile-commands"]);
    let (desk, node) = (&cluster.desk, &cluster.node);
    let server = json!({"name": "db", "command": "db-mcp", "env": [{"name": "KEY", "value": "hunter2-hunter2"}]});
    let profile = json!({"instructions": "Be brief.", "model": "large", "mcpServers": [server], "policy": {"autoDeny": ["edit"]}, "files": {"custom/a/b.txt": "hello"}});
    desk.write("profile.json", format!("\u{feff}{profile:#}").replace('\n', "\r\n"));
    desk.tow(&["profile", "set", "work", "-f", "profile.json", "--activate"]);
    node.agent_flags(&["--config"]);
    node.tow(&["run", "mock", "--detach", "--name", "a"]);
    desk.tow(&["profile", "delete", "work"]);

    assert_eq!(desk.ask("a", "ask edit Change").code, Some(5));
    kill(&node.row_when("a", "idle")["ownerPid"]);
    let home = desk.ask("a", "env TOWLINE_INSTANCE_HOME TOWLINE_AGENT_TOKEN").stdout;
    assert!(home.ends_with("TOWLINE_AGENT_TOKEN=[redacted]\n"), "{home}");
    let instance = std::fs::read_dir(node.stored("towline/instances"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    assert_eq!(std::fs::read_to_string(instance.join("a/b.txt")).unwrap(), "hello");
    for opened in [node.received("session/new"), node.received("session/load")] {
        assert_eq!(
            [&opened[0]["mcpServers"][0]["name"], &opened[0]["mcpServers"][1]["name"]],
            ["db", "towline"]
        );
    }
    assert_eq!(node.received("session/set_config_option")[0]["value"], "large");
    let briefed: Vec<_> = node
        .received("session/prompt")
        .iter()
        .map(|prompt| prompt.to_string().contains("Be brief."))
        .collect();
    assert_eq!(briefed, [true, false]);
    assert!(!desk.tow(&["logs", "a"]).contains("Be brief."));
    assert_eq!(
        Tools::of_latest(node).request("tools/list", json!({}))["tools"].as_array().unwrap().len(),
        12
    );
}

#[test]
fn one_agent_at_a_time_holds_a_task() {
    let cluster = Cluster::new();
    cluster.desk.tow(&["domain", "set", "ship", "Ship it."]);
    let (mut crew, (_, mut stranger)): (Vec<_>, _) = (
        ["a", "b", "c", "d"].map(|name| agent(&cluster, name, "ship")).into(),
        agent(&cluster, "e", "default"),
    );
    assert_eq!(
        crew[0].1.call("get_domain_context", json!({})),
        json!({"name": "ship", "context": "Ship it."})
    );
    let tasks: Vec<_> = (0..10)
        .map(|number| {
            crew[0].1.call("create_task", json!({"title": format!("task {number}")}))["id"].take()
        })
        .collect();
    let won: Vec<Vec<&Value>> = std::thread::scope(|scope| {
        let claim = |tools: &mut Tools| {
            tasks
                .iter()
                .filter(|id| tools.attempt("claim_task", json!({"task_id": id})).is_ok())
                .collect()
        };
        let racing: Vec<_> =
            crew.iter_mut().map(|(_, tools)| scope.spawn(move || claim(tools))).collect();
        racing.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(won.concat().len(), tasks.len());
    assert_eq!(stranger.call("list_tasks", json!({})), json!([]));
    assert!(
        stranger
            .attempt("claim_task", json!({"task_id": tasks[0]}))
            .unwrap_err()
            .contains("No task")
    );

    let task = json!({"task_id": cluster.desk.tow(&["task", "add", "slow", "--domain", "ship"])});
    crew[0].1.call("claim_task", json!({"task_id": task["task_id"], "lease_seconds": 1}));
    assert!(crew[1].1.attempt("complete_task", task.clone()).is_err());
    eventually("the lease runs out", || crew[1].1.attempt("claim_task", task.clone()).is_ok());
    assert!(crew[0].1.attempt("complete_task", task.clone()).is_err());
    cluster.desk.ask("b", "usage ; say spent");
    assert_eq!(
        crew[1].1.call("update_task", json!({"task_id": task["task_id"], "progress": "half"}))["progress"],
        "half"
    );
    assert_eq!(crew[1].1.call("complete_task", task.clone())["status"], "completed");
    let run = |session: &str| {
        let runs = cluster.get(&format!("/api/ai/sessions/{session}/runs"));
        runs.as_array().unwrap().iter().find(|run| run["task"] == task["task_id"]).cloned().unwrap()
    };
    assert_eq!([&run("a")["status"], &run("b")["status"]], ["expired", "completed"]);
    assert_eq!(run("b")["spend"]["costs"]["USD"], 0.25);
}

#[test]
fn artifacts_and_reports_are_kept_under_the_agents_true_name() {
    let cluster = Cluster::new();
    let (id, mut tools) = agent(&cluster, "a", "default");
    tools.call("publish_artifact", json!({"name": "r.html", "content": "old"}));
    let page = tools.call(
        "publish_artifact",
        json!({"name": "r.html", "content": "<b>é\0</b>", "media_type": "text/html"}),
    );
    let binary = tools.call("publish_artifact", json!({"name": "b", "content_base64": "/wA="}));
    assert_eq!(
        tools.call("fetch_artifact", json!({"artifact": "r.html"}))["content"],
        "<b>é\0</b>"
    );
    assert_eq!(
        tools.call("fetch_artifact", json!({"artifact": binary["id"]}))["content_base64"],
        "/wA="
    );
    assert_eq!(cluster.desk.tow(&["artifact", "get", page["id"].as_str().unwrap()]), "<b>é\0</b>");
    let download = cluster.request_as(
        &cluster.token,
        &format!("GET /api/artifacts/{}", page["id"].as_str().unwrap()),
        Value::Null,
    );
    assert!(
        download.head.contains("octet-stream") && download.head.contains("attachment"),
        "{}",
        download.head
    );
    let refusal = tools
        .attempt("publish_artifact", json!({"name": "big", "content": "x".repeat((4 << 20) + 1)}))
        .unwrap_err();
    assert!(refusal.contains("4 MiB"), "{refusal}");

    tools.call("report_action", json!({"action": "approval.approve", "target": "x"}));
    let entry = cluster.desk.tow_json(&["audit"])[0].take();
    assert_eq!(
        [&entry["actor"], &entry["action"]],
        [&format!("agent:{id}"), "reported:approval.approve"]
    );
}

#[test]
fn a_governance_request_is_decided_once_by_its_owner_and_in_time() {
    let cluster = Cluster::new();
    let ((_, mut tools), (_, mut other)) =
        (agent(&cluster, "a", "default"), agent(&cluster, "b", "default"));
    let asked = tools
        .call("request_approval", json!({"action": "Deploy", "reason": "It is ready"}))["id"]
        .take();
    let (id, about) = (asked.as_str().unwrap(), json!({"approval_id": asked}));
    assert_eq!(
        cluster.desk.tow_json(&["wait", "a", "--until", "approval"])["approvals"][0]["id"],
        asked
    );
    assert!(cluster.desk.tow(&["approvals"]).contains("It is ready"));
    assert!(other.attempt("await_approval", about.clone()).is_err());

    let (url, token) = (format!("http://127.0.0.1:{}", cluster.port()), &cluster.token);
    cluster.node.tow(&["login", &url, "--token", token]);
    assert_eq!(cluster.node.tow_json(&["approvals", "a"])[0]["id"], asked);
    cluster.node.tow(&["send", "a", "--approve-all", &format!("term towline approve {id}")]);
    assert!(cluster.node.tow(&["wait", "a"]).contains("does not get its user's login"));

    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| tools.call("await_approval", about.clone()));
        cluster.desk.tow(&["approve", id]);
        assert_eq!(waiting.join().unwrap()["status"], "approved");
    });
    assert!(cluster.desk.towline(&["deny", id]).stderr.contains("already approved"));

    let brief = tools.call("request_approval", json!({"action": "Hurry", "expires_in_seconds": 1}))
        ["id"]
        .take();
    assert_eq!(tools.call("await_approval", json!({"approval_id": brief}))["status"], "expired");
    assert!(
        cluster
            .desk
            .towline(&["approve", brief.as_str().unwrap()])
            .stderr
            .contains("already expired")
    );
}

#[test]
fn the_secret_renews_itself_and_a_running_agent_keeps_its_tools() {
    let cluster = Cluster::with(&["--secret-life", "3s"], &[]);
    let (_, mut tools) = agent(&cluster, "a", "default");
    let (first, call) =
        (cluster.agent_token("a"), json!({"tool": "get_domain_context", "args": {}}));
    eventually("its first token lapses", || {
        cluster.request_as(&first, "POST /api/mcp/call", call.clone()).status == 401
    });
    assert_eq!(tools.call("get_domain_context", json!({}))["name"], "default");
    kill(&cluster.node.row_when("a", "idle")["pid"]);
    cluster.node.row_when("a", "restarting");
    assert_ne!(cluster.agent_token("a"), first);
}
