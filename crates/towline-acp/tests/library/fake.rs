//! The far end of a connection, which a test plays by hand and byte for byte.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::join;
use towline_acp::agent::{Pipe, pair};
use towline_acp::{Builder, Client, Outcome, Permissions, Session, Turn, TurnOptions, Update};

pub(crate) struct Fake {
    pub(crate) input: BufReader<DuplexStream>,
    pub(crate) output: DuplexStream,
    /// The session that its updates and requests name.
    pub(crate) session: &'static str,
}

/// Connects to an agent that answers `initialize` with `hello`.
pub(crate) async fn connect(builder: Builder, hello: Value) -> (Client, Fake) {
    let ((reader, writer), far) = pair();
    let mut agent = Fake::new(far);
    let (client, _) = join!(builder.connect(reader, writer), agent.answer("initialize", hello));
    (client.unwrap(), agent)
}

/// Opens session `s`, which the agent describes with `settings`.
pub(crate) async fn open_as(builder: Builder, hello: Value, settings: Value) -> (Session, Fake) {
    let (client, mut agent) = connect(builder, hello).await;
    (agent.open(&client, "s", settings).await, agent)
}

pub(crate) async fn open_with(builder: Builder) -> (Session, Fake) {
    open_as(builder, json!({"protocolVersion": 1}), json!({})).await
}

pub(crate) async fn open() -> (Session, Fake) {
    open_with(Client::builder()).await
}

/// A turn whose prompt the agent has read.
pub(crate) struct Running {
    pub(crate) turn: Turn,
    pub(crate) prompt: Value,
    pub(crate) agent: Fake,
}

pub(crate) async fn running_with(builder: Builder) -> Running {
    let (session, mut agent) = open_with(builder).await;
    let (turn, prompt) = agent.prompted(&session).await;
    Running { turn, prompt, agent }
}

pub(crate) async fn running_under(permissions: Permissions) -> Running {
    running_with(Client::builder().permissions(permissions)).await
}

pub(crate) async fn running() -> Running {
    running_with(Client::builder()).await
}

impl Running {
    /// Ends the turn well, and returns all that the caller gets of it.
    pub(crate) async fn finish(mut self) -> (Vec<Update>, Outcome) {
        let (_, updates) = join!(self.agent.end_turn(&self.prompt), read_all(&mut self.turn));
        (updates, self.turn.await.unwrap())
    }
}

pub(crate) async fn read_all(turn: &mut Turn) -> Vec<Update> {
    let mut updates = Vec::new();
    while let Some(update) = turn.next().await {
        updates.push(update);
    }
    updates
}

pub(crate) fn text_of(updates: &[Update]) -> String {
    let texts = updates.iter().filter_map(|update| match update {
        Update::Text(text) => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}

/// Options under which a turn ends with its answer.
pub(crate) fn prompt_end() -> TurnOptions {
    TurnOptions { wait_for_late_updates: false, ..TurnOptions::default() }
}

pub(crate) fn named(name: &str) -> Value {
    json!({"protocolVersion": 1, "agentInfo": {"name": name, "version": "1"}})
}

pub(crate) fn chunk(text: &str) -> Value {
    json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})
}

pub(crate) fn tool(kind: &str, title: &str) -> Value {
    json!({"toolCallId": title, "kind": kind, "title": title})
}

/// Permission options from `(id, kind)`.
pub(crate) fn options(offers: &[(&str, &str)]) -> Value {
    offers.iter().map(|(id, kind)| json!({"optionId": id, "name": id, "kind": kind})).collect()
}

pub(crate) fn yes_or_no() -> Value {
    options(&[("yes", "allow_once"), ("no", "reject_once")])
}

impl Fake {
    pub(crate) fn new((input, output): Pipe) -> Self {
        Self { input: BufReader::new(input), output, session: "s" }
    }

    pub(crate) async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.output.write_all(bytes.as_ref()).await.unwrap();
    }

    pub(crate) async fn send(&mut self, mut frame: Value) {
        frame["jsonrpc"] = "2.0".into();
        self.write(format!("{frame}\n")).await;
    }

    /// The next frame, or null at the end of the stream.
    pub(crate) async fn next(&mut self) -> Value {
        let mut line = String::new();
        match self.input.read_line(&mut line).await.unwrap() {
            0 => Value::Null,
            _ => serde_json::from_str(&line).unwrap(),
        }
    }

    pub(crate) async fn expect(&mut self, method: &str) -> Value {
        let frame = self.next().await;
        assert_eq!(frame["method"], method, "{frame}");
        frame
    }

    pub(crate) async fn reply(&mut self, request: &Value, result: Value) {
        self.send(json!({"id": request["id"], "result": result})).await;
    }

    /// Answers the next frame, which must ask for `method`, and returns its parameters.
    pub(crate) async fn answer(&mut self, method: &str, result: Value) -> Value {
        let mut request = self.expect(method).await;
        self.reply(&request, result).await;
        request["params"].take()
    }

    pub(crate) async fn refuse(&mut self, method: &str, code: i64) {
        let request = self.expect(method).await;
        self.send(json!({"id": request["id"], "error": {"code": code, "message": "no"}})).await;
    }

    pub(crate) async fn open(&mut self, client: &Client, id: &str, mut settings: Value) -> Session {
        settings["sessionId"] = id.into();
        join!(client.new_session(), self.answer("session/new", settings)).0.unwrap()
    }

    pub(crate) async fn prompted(&mut self, session: &Session) -> (Turn, Value) {
        self.prompted_with(session, prompt_end()).await
    }

    pub(crate) async fn prompted_with(
        &mut self,
        session: &Session,
        options: TurnOptions,
    ) -> (Turn, Value) {
        (session.run_with("go", options), self.expect("session/prompt").await)
    }

    pub(crate) async fn end_turn(&mut self, prompt: &Value) {
        self.reply(prompt, json!({"stopReason": "end_turn"})).await;
    }

    pub(crate) fn update_line(&self, update: Value) -> String {
        let params = json!({"sessionId": self.session, "update": update});
        format!("{}\n", json!({"jsonrpc": "2.0", "method": "session/update", "params": params}))
    }

    pub(crate) async fn update(&mut self, update: Value) {
        self.write(self.update_line(update)).await;
    }

    pub(crate) async fn say(&mut self, text: &str) {
        self.update(chunk(text)).await;
    }

    pub(crate) async fn request(&mut self, method: &str, mut params: Value) {
        params["sessionId"] = self.session.into();
        self.send(json!({"id": "call", "method": method, "params": params})).await;
    }

    /// Sends a request, and returns the next frame, which must answer it.
    pub(crate) async fn call(&mut self, method: &str, params: Value) -> Value {
        self.request(method, params).await;
        let response = self.next().await;
        assert_eq!(response["id"], "call", "{response}");
        response
    }

    /// Returns once all that was sent is handled, and fails if the client wrote anything else.
    pub(crate) async fn sync(&mut self) {
        self.call("_test/sync", json!({})).await;
    }

    /// The id of the option that is chosen, or `cancelled`.
    pub(crate) async fn offer(&mut self, call: Value, options: Value) -> String {
        let params = json!({"toolCall": call, "options": options});
        let outcome = &self.call("session/request_permission", params).await["result"]["outcome"];
        outcome.get("optionId").unwrap_or(&outcome["outcome"]).as_str().unwrap().to_owned()
    }

    pub(crate) async fn may(&mut self, call: Value) -> bool {
        self.offer(call, yes_or_no()).await == "yes"
    }
}
