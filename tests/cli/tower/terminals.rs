//! Terminals through the tower.

use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use super::cluster::Cluster;
use super::wire::{Socket, bearer, request};
use crate::sandbox::{TOWLINE, Terminal};

/// Reads until the binary messages hold `text`, and gives them.
#[track_caller]
fn output_until(socket: &mut Socket, text: &str) -> String {
    let mut output = String::new();
    while !output.contains(text) {
        match socket.0.read() {
            Ok(Message::Binary(bytes)) => output += str::from_utf8(&bytes).unwrap(),
            Ok(_) => {}
            Err(error) => panic!("{error}, after {output:?}"),
        }
    }
    output
}

#[test]
fn a_terminal_is_reached_by_socket_stream_and_attach() {
    let cluster = Cluster::with(&[], &["--allow-agent", "custom"]);
    let script = r"printf 'wiped\033[2J\033[Hkept\n'; trap 'echo caught' INT; while :; do read line && eval $line; done";
    let id = cluster.desk.tow(&[
        "run", "custom", "--pty", "--node", "boat", "--name", "t", "--detach", "--", "sh", "-c",
        script,
    ]);
    let mut stream = request(
        cluster.port(),
        &format!("GET /api/ai/sessions/{id}/stream"),
        &[&bearer(&cluster.token)],
        "",
    )
    .unwrap();
    while !stream.event_of("terminal_output")["payload"]["data"].as_str().unwrap().contains("kept")
    {
    }

    let mut socket = cluster.attach(&id, "");
    assert_eq!(socket.frame_of("hello")["protocol"], "pty/1");
    assert!(!output_until(&mut socket, "kept").contains("wiped"));
    socket.send(json!({"kind": "resize", "cols": 61, "rows": 17}));
    "stty size\r".bytes().for_each(|key| socket.0.send(Message::binary(vec![key])).unwrap());
    output_until(&mut socket, "17 61");
    socket.send(json!({"kind": "cancel"}));
    output_until(&mut socket, "caught");
    socket.send(json!({"kind": "prompt", "text": "echo $((6 * 7))"}));
    output_until(&mut socket, "42");

    let mut terminal = Terminal::open(&cluster.desk, &[TOWLINE, "attach", "t"]);
    terminal.expect("42");
    terminal.send("stty size\r");
    output_until(&mut socket, "29 100");
    cluster.proxy.cut();
    terminal.expect("its node is away");
    terminal.send("x");
    terminal.expect("nothing was done");
    cluster.proxy.mend();
    cluster.await_node(true);
    socket.0.send(Message::binary("exit 0\r")).unwrap();
    terminal.expect("t has ended");
    stream.event_of("terminated");
}

#[test]
fn a_node_runs_a_command_for_its_tower_only_if_it_names_custom() {
    let cluster = Cluster::with(&[], &["--allow-agent", "*"]);
    for (runtime, status) in [("custom", 403), ("zellij_hosted", 403), ("mock", 422)] {
        let start = json!({"runtime_kind": runtime, "node": "boat", "command": ["touch", "ran"], "pty": true});
        assert_eq!(
            cluster.request_as(&cluster.token, "POST /api/ai/sessions", start).status,
            status,
            "{runtime}"
        );
    }
    assert!(!cluster.node.path("ran").exists());
}
