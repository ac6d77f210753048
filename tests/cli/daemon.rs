//! `acpxd`'s life cycle, and what the other tests of it need.

use std::io::{BufRead, BufReader};
use std::process::Child;

use rustix::process::Signal;
use serde_json::{Value, json};
use towline_acp::daemon::{Daemon, Error, NewSession};

use crate::sandbox::{ACPXD, AGENT, Sandbox, TOWLINE, eventually, kill, signal};

/// An `acpxd` with a port, whose config calls the scripted agent `mock`.
pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) address: String,
    pub(crate) token: String,
}

impl Running {
    pub(crate) fn start(sandbox: &Sandbox, args: &[&str]) -> Self {
        sandbox.write(
            sandbox.stored("config.json"),
            json!({"agents": {"mock": {"command": AGENT}}}).to_string(),
        );
        let mut child =
            sandbox.command(ACPXD, &[&["--http-port", "0"], args].concat()).spawn().unwrap();
        let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let first = said.next().unwrap();
        std::thread::spawn(|| said.for_each(drop));
        let token = sandbox
            .execute(&mut sandbox.command(ACPXD, &["--print-token"]))
            .stdout
            .trim()
            .to_owned();
        Self { child, address: first.split_once("://").expect(&first).1.to_owned(), token }
    }

    pub(crate) async fn client(&self) -> Daemon {
        Daemon::connect_to(&format!("http://{}", self.address), &self.token).await.unwrap()
    }

    pub(crate) fn kill(mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub(crate) fn new_session(sandbox: &Sandbox) -> NewSession {
    NewSession::new("mock", sandbox.path("").to_str().unwrap())
}

fn holder(sandbox: &Sandbox) -> Value {
    let mut said = None;
    eventually("a daemon says who it is", || {
        said = std::fs::read(sandbox.stored("acpxd.lock"))
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        said.is_some()
    });
    said.unwrap()
}

#[test]
fn there_is_one_for_each_user_and_a_killed_one_blocks_nobody() {
    let sandbox = Sandbox::new();
    let first = Running::start(&sandbox, &[]);
    let second = |args| sandbox.execute(&mut sandbox.command(ACPXD, args));
    assert!(second(&[]).stderr.contains("already running"));
    assert_eq!((second(&[]).code, second(&["--http-port", "1"]).code), (Some(0), Some(1)));
    let token = first.token.clone();
    first.kill();

    let mut next = Running::start(&sandbox, &[]);
    assert_eq!((&next.token, &holder(&sandbox)["pid"]), (&token, &json!(next.child.id())));
    signal(next.child.id(), Signal::TERM);
    assert!(
        next.child.wait().unwrap().success() && !sandbox.stored("towline/daemon/socket").exists()
    );
}

#[test]
fn run_starts_one_that_restarts_a_killed_owner_and_leaves_with_the_last_session() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &["mark busy ; hang"]);
    sandbox.reached("busy");
    sandbox.tow(&["send", "a", "mark next"]);
    assert_eq!(holder(&sandbox)["onDemand"], true);
    kill(&sandbox.row_when("a", "working")["ownerPid"]);
    sandbox.reached("next");
    assert_eq!(sandbox.received("session/load").len(), 1);
    sandbox.tow(&["stop", "a"]);
    sandbox.await_no_processes();
}

#[test]
fn one_that_the_user_starts_takes_over_and_finds_the_dead() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &[]);
    let with_secret = ["run", AGENT, "--detach", "--name", "needy"];
    sandbox.execute(sandbox.command(TOWLINE, &with_secret).env("MY_API_KEY", "hunter2-hunter2"));
    holder(&sandbox);
    let owner = sandbox.row_when("a", "idle")["ownerPid"].take();
    Running::start(&sandbox, &[]).kill();
    assert_eq!(sandbox.row_when("a", "idle")["ownerPid"], owner);

    // As after a reboot.
    sandbox.processes().iter().for_each(|(pid, _)| kill(&json!(pid)));
    sandbox.await_no_processes();
    let _daemon = Running::start(&sandbox, &[]);
    sandbox.row_when("a", "idle");
    eventually("it says what it waits for", || {
        sandbox.row_when("needy", "stopped")["error"].to_string().contains("MY_API_KEY")
    });
}

#[tokio::test]
async fn the_local_socket_is_private_and_needs_no_token() {
    use std::os::unix::fs::PermissionsExt;
    let sandbox = Sandbox::new();
    let _daemon = Running::start(&sandbox, &[]);
    for name in ["socket", "token"] {
        let mode =
            sandbox.stored("towline/daemon").join(name).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{name}");
    }
    let socket = sandbox.stored("..").join(towline_acp::daemon::SOCKET);
    let (reader, writer) = towline_process::local::connect(&socket).unwrap();
    let client = Daemon::connect(reader, writer).await.unwrap();
    assert_eq!(client.call(&new_session(&sandbox)).await.unwrap(), "sess-1");
    // When this changes, think whether REVISION must.
    insta::assert_snapshot!(client.version().split_once('+').unwrap().1, @"adf9e1a85b48fd55");
}

#[tokio::test]
async fn a_client_runs_nothing_on_a_daemon_that_it_cannot_work_with() {
    let (ours, theirs) = tokio::io::duplex(4096);
    let ((reader, writer), (input, output)) = (tokio::io::split(ours), tokio::io::split(theirs));
    let (peer, mut inbox) = towline_acp::wire::connect(input, output, Default::default());
    let old = tokio::spawn(async move {
        let hello = inbox.next().await.unwrap();
        peer.respond(
            hello.id(),
            Ok(json!({"serverInfo": {"name": "acpx", "version": "0.0.1+abc"}})),
        );
        inbox.next().await.is_ok()
    });
    let refusal = Daemon::connect(reader, writer).await.unwrap_err();
    assert!(
        matches!(refusal, Error::Incompatible { .. })
            && refusal.to_string().contains("acpx 0.0.1+abc")
    );
    assert!(!old.await.unwrap(), "it sent something more");
}
