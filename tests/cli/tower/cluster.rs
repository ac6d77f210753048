//! A tower, a node that reaches it through a proxy, and a desk that is only signed in.

use std::io::{BufRead, BufReader};
use std::process::Child;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::database::Database;
use super::wire::{self, Answer, Proxy, Socket, bearer};
use crate::sandbox::{AGENT, Sandbox, TOWLINE, eventually};

pub(super) struct Cluster {
    pub(super) node: Sandbox,
    pub(super) desk: Sandbox,
    pub(super) proxy: Proxy,
    /// On PostgreSQL there are two. The node is linked to the first, and all else uses the last.
    pub(super) replicas: Vec<(u16, Child)>,
    pub(super) database: Database,
    /// Of the user `ann`.
    pub(super) token: String,
    pub(super) log: Arc<Mutex<String>>,
    flags: Vec<String>,
}

impl Cluster {
    pub(super) fn new() -> Self {
        Self::with(&[], &[])
    }

    /// With more flags for the tower, and for joining it.
    pub(super) fn with(flags: &[&str], joining: &[&str]) -> Self {
        let (database, flags) =
            (Database::new(), flags.iter().map(|flag| flag.to_string()).collect());
        let (node, desk, proxy) = (Sandbox::new(), Sandbox::new(), Proxy::to(Vec::new()));
        let mut cluster = Self {
            node,
            desk,
            proxy,
            replicas: Vec::new(),
            database,
            token: String::new(),
            log: Arc::default(),
            flags,
        };
        cluster.replicas = (0..=usize::from(cluster.database.is_shared()))
            .map(|_| cluster.start_replica(0))
            .collect();
        (cluster.proxy, cluster.token) = (Proxy::to(cluster.ports()), cluster.user("ann"));
        let urls: Vec<_> =
            cluster.ports().iter().rev().map(|port| format!("http://127.0.0.1:{port}")).collect();
        cluster.desk.tow(&["login", &urls.join(","), "--token", &cluster.token]);
        cluster.join(&cluster.node, "boat", joining);
        cluster
    }

    /// It lets the tower start the scripted agent, as `mock`, in its project.
    pub(super) fn join(&self, machine: &Sandbox, name: &str, more: &[&str]) {
        machine.write(
            machine.stored("config.json"),
            json!({"agents": {"mock": {"command": AGENT}}}).to_string(),
        );
        let (url, token) =
            (format!("http://127.0.0.1:{}", self.proxy.port), self.desk.tow(&["node", "token"]));
        let usual = [
            "node",
            "join",
            &url,
            "--token",
            &token,
            "--name",
            name,
            "--allow-agent",
            "mock",
            "--allow-dir",
            ".",
        ];
        machine.tow(&[&usual, more].concat());
    }

    pub(super) fn user(&self, name: &str) -> String {
        self.desk.tow(&["token", "create", "--user", name, "--database", &self.database.url()])
    }

    pub(super) fn ports(&self) -> Vec<u16> {
        self.replicas.iter().map(|(port, _)| *port).collect()
    }

    pub(super) fn port(&self) -> u16 {
        self.replicas.last().unwrap().0
    }

    fn start_replica(&self, port: u16) -> (u16, Child) {
        let (listen, url) = (format!("127.0.0.1:{port}"), self.database.url());
        let mut child = self
            .desk
            .command(TOWLINE, &["tower", "--database", &url, "--listen", &listen])
            .args(&self.flags)
            .spawn()
            .unwrap();
        let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let (first, log) = (said.next().unwrap(), Arc::clone(&self.log));
        std::thread::spawn(move || said.for_each(|line| log.lock().push_str(&(line + "\n"))));
        (first.rsplit_once(':').and_then(|(_, port)| port.parse().ok()).expect(&first), child)
    }

    pub(super) fn kill_and_restart(&mut self, replica: usize) {
        let (port, child) = &mut self.replicas[replica];
        child.kill().unwrap();
        child.wait().unwrap();
        let port = *port;
        self.replicas[replica] = self.start_replica(port);
    }

    pub(super) fn request_as(&self, token: &str, line: &str, body: Value) -> Answer {
        let (header, body) =
            (bearer(token), if body.is_null() { String::new() } else { body.to_string() });
        wire::request(self.port(), line, &[&*header][..usize::from(!token.is_empty())], &body)
            .unwrap()
    }

    /// The answer to a request of ann's that must succeed.
    #[track_caller]
    pub(super) fn call(&self, line: &str, body: Value) -> Value {
        let answer = self.request_as(&self.token, line, body);
        assert!(answer.status < 300, "{line}: {} {}", answer.head.clone(), answer.text());
        answer.json()
    }

    #[track_caller]
    pub(super) fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), Value::Null)
    }

    /// Starts a session from the desk, and returns its id.
    #[track_caller]
    pub(super) fn start(&self, name: &str, more: &[&str]) -> String {
        self.desk
            .tow(&[&["run", "mock", "--node", "boat", "--detach", "--name", name], more].concat())
    }

    pub(super) fn attach_path(&self, session: &str) -> String {
        format!(
            "/api/runtime/nodes/{}/agents/{session}/attach",
            self.get("/api/runtime/nodes")[0]["id"].as_str().unwrap()
        )
    }

    pub(super) fn attach(&self, session: &str, query: &str) -> Socket {
        Socket::open(self.port(), &format!("{}{query}", self.attach_path(session)), &self.token)
            .unwrap()
    }

    /// The token in the environment of a session's agent.
    pub(super) fn agent_token(&self, name: &str) -> String {
        let pid = self.node.row_when(name, "idle")["pid"].take();
        let variables = std::fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
        variables
            .split('\0')
            .find_map(|pair| pair.strip_prefix("TOWLINE_AGENT_TOKEN="))
            .unwrap()
            .to_owned()
    }

    pub(super) fn await_node(&self, online: bool) {
        eventually("the tower knows how the node is", || {
            self.get("/api/runtime/nodes")[0]["online"] == online
        });
    }

    pub(super) fn node_file(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.node.stored("towline/node").join(name)).unwrap())
            .unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the tower said: {}", self.log.lock());
        }
    }
}
