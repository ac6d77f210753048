//! Everything is killed, in a seeded order, while numbered updates stream.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::wire::{Socket, bearer, request};
use crate::sandbox::{ACPXD, Sandbox, TOWLINE, eventually, json_lines, kill};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Agent,
    Owner,
    Acpxd,
    Replica,
    Database,
    Link,
}

/// What one viewer saw: the agent's text, and the turns that ended.
#[derive(Debug, Default, PartialEq)]
struct Seen(String, Vec<String>);

impl Seen {
    fn take(&mut self, text: &Value, ended: Option<&Value>) {
        self.0.push_str(text.as_str().unwrap_or_default());
        self.1.extend(ended.map(|turn| turn.as_str().unwrap().to_owned()));
    }
}

fn over_sse(ports: &[u16], token: &str, id: &str) -> Seen {
    let (mut seen, mut last, mut ports) = (Seen::default(), String::new(), ports.iter().cycle());
    eventually("SSE sees the end", || {
        let headers = [&*bearer(token), &format!("Last-Event-ID: {last}")];
        let mut stream = request(
            *ports.next().unwrap(),
            &format!("GET /api/ai/sessions/{id}/stream"),
            &headers,
            "",
        );
        std::iter::from_fn(|| stream.as_mut()?.event()).any(|event| {
            event["id"].as_str().inspect(|id| last = id.to_string());
            seen.take(
                &event["payload"]["content"]["text"],
                (event["event_type"] == "turn_ended").then(|| &event["turn_id"]),
            );
            event["event_type"] == "terminated"
        })
    });
    seen
}

fn attached(ports: &[u16], token: &str, path: &str) -> Seen {
    let (mut seen, mut query, mut ports) =
        (Seen::default(), "turns=1000".to_owned(), ports.iter().rev().cycle());
    eventually("the attachment sees the end", || {
        let mut socket =
            Socket::open(*ports.next().unwrap(), &format!("{path}?{query}"), token).ok();
        std::iter::from_fn(|| socket.as_mut()?.next()).any(|frame| {
            frame["cursor"].as_str().inspect(|cursor| query = format!("cursor={cursor}"));
            seen.take(
                &frame["update"]["content"]["text"],
                (frame["kind"] == "turn_ended").then(|| &frame["turn_id"]),
            );
            frame["kind"] == "terminated"
        })
    });
    seen
}

/// Straight from the node's files.
fn journalled(node: &Sandbox) -> Seen {
    let lines = |path: std::path::PathBuf| json_lines(&std::fs::read_to_string(path).unwrap());
    let (own, mut seen) = (
        std::fs::read_dir(node.stored("towline/sessions")).unwrap().next().unwrap().unwrap().path(),
        Seen::default(),
    );
    lines(node.stored("sessions/sess-1.stream.ndjson"))
        .iter()
        .for_each(|frame| seen.take(&frame["params"]["update"]["content"]["text"], None));
    lines(own.join("side.ndjson")).iter().for_each(|aside| {
        seen.take(&Value::Null, (aside["note"]["type"] == "ended").then(|| &aside["requestId"]))
    });
    seen
}

/// Keeps a few turns queued until `enough`, and returns those that were accepted.
fn keep_prompting(node: &Sandbox, desk: &Sandbox, enough: &AtomicBool) -> Vec<String> {
    let mut accepted = Vec::new();
    for turn in 0.. {
        eventually("there is room", || {
            enough.load(Ordering::Relaxed) || node.tow_json(&["queue", "a"])[1].is_null()
        });
        if enough.load(Ordering::Relaxed) {
            break;
        }
        let steps: Vec<_> =
            (0..40).map(|number| format!("say {turn}.{number}, ; sleep 0.003")).collect();
        let sent = desk.towline(&["send", "a", &steps.join(" ; ")]);
        accepted.extend((sent.code == Some(0)).then(|| sent.stdout.trim().to_owned()));
    }
    accepted
}

/// Lets the other threads end, should the test fail.
struct Ending<'a>(Cluster, &'a Sandbox, &'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.2.store(true, Ordering::Relaxed);
        self.1.processes().iter().for_each(|(pid, _)| kill(&json!(pid)));
    }
}

#[test]
fn every_viewer_sees_each_update_once_and_each_accepted_prompt_ends_once() {
    let seed = std::env::var("TOWLINE_TEST_SEED").map_or(7, |seed| seed.parse().unwrap());
    let (mut random, mut cluster) = (fastrand::Rng::with_seed(seed), Cluster::new());
    let mut faults =
        [Fault::Agent, Fault::Owner, Fault::Acpxd, Fault::Replica, Fault::Database, Fault::Link]
            .repeat(2);
    random.shuffle(&mut faults);
    println!("seed {seed}: {faults:?}");
    let id = cluster.start("a", &[]);
    let (ports, token, path, enough) =
        (cluster.ports(), cluster.token.clone(), cluster.attach_path(&id), AtomicBool::new(false));
    let (node, desk) = (std::mem::replace(&mut cluster.node, Sandbox::new()), Sandbox::new());
    desk.write(
        desk.stored("towline/login.json"),
        std::fs::read(cluster.desk.stored("towline/login.json")).unwrap(),
    );
    let logs = desk.command(TOWLINE, &["logs", "a", "-f", "--json"]).spawn().unwrap();

    std::thread::scope(|scope| {
        let mut cluster = Ending(cluster, &desk, &enough);
        let cluster = &mut cluster.0;
        let by_cli = scope.spawn(|| desk.finish(logs));
        let viewers = [
            scope.spawn(|| over_sse(&ports, &token, &id)),
            scope.spawn(|| attached(&ports, &token, &path)),
        ];
        let prompting = scope.spawn(|| keep_prompting(&node, &desk, &enough));
        for fault in faults {
            // Each strikes while the tower is being sent a turn.
            let end = || {
                request(
                    cluster.port(),
                    &format!("GET /api/ai/sessions/{id}"),
                    &[&bearer(&token)],
                    "",
                )
                .map(|answer| answer.json())
            };
            let mut cursors = std::collections::HashSet::new();
            eventually("updates flow", || {
                cursors.extend(
                    end()
                        .filter(|now| now["session"]["status"]["state"] == "working")
                        .map(|now| now["cursor"].to_string()),
                );
                cursors.len() > 3
            });
            let pid_of = |key: &str| {
                let mut pid = Value::Null;
                eventually("it has that process", || {
                    (pid = node.tow_json(&["ps"])[0][key].take(), pid.is_number()).1
                });
                pid
            };
            match fault {
                Fault::Agent => kill(&pid_of("pid")),
                Fault::Owner => kill(&pid_of("ownerPid")),
                Fault::Acpxd => {
                    node.processes()
                        .iter()
                        .filter(|(_, command)| command.contains("acpxd"))
                        .for_each(|(pid, _)| kill(&json!(pid)));
                    eventually("acpxd is dead", || {
                        node.processes().iter().all(|(_, command)| !command.contains("acpxd"))
                    });
                    let mut daemon = node.command(ACPXD, &[]).spawn().unwrap();
                    std::thread::spawn(move || daemon.wait());
                }
                Fault::Database if cluster.database.is_shared() => {
                    cluster.database.kill_and_restart()
                }
                Fault::Replica | Fault::Database => {
                    cluster.kill_and_restart(random.usize(..ports.len()))
                }
                Fault::Link => {
                    cluster.proxy.cut();
                    cluster.await_node(false);
                    cluster.proxy.mend();
                }
            }
        }
        enough.store(true, Ordering::Relaxed);
        let accepted = prompting.join().unwrap();
        desk.towline(&["wait", "a"]);
        desk.tow(&["stop", "a"]);

        let (truth, by_cli, mut printed) =
            (journalled(&node), by_cli.join().unwrap(), Seen::default());
        assert_eq!(by_cli.code, Some(0), "{}", by_cli.stderr);
        for line in json_lines(&by_cli.stdout) {
            printed.take(
                if line["type"] == "reply" { &line["text"] } else { &Value::Null },
                (line["type"] == "ended").then(|| &line["turn"]),
            );
        }
        for seen in viewers.map(|viewer| viewer.join().unwrap()).into_iter().chain([printed]) {
            assert_eq!(seen, truth);
        }
        assert!(accepted.len() > 4 && truth.0.len() > 500, "{accepted:?}");
        let (runs, mut prompts) =
            (cluster.get(&format!("/api/ai/sessions/{id}/runs?limit=1000")), node.prompts());
        for turn in &accepted {
            assert_eq!(truth.1.iter().filter(|ended| *ended == turn).count(), 1, "{turn}");
            assert!(
                runs.as_array()
                    .unwrap()
                    .iter()
                    .any(|run| run["id"] == *turn && run["ended_at"].is_string()),
                "{turn}"
            );
        }
        let sent = prompts.len();
        prompts.dedup();
        assert_eq!(prompts.len(), sent, "a prompt was run twice");
    });
}
