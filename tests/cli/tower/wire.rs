//! Plain clients, which share no code with ours.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, HandshakeError, Message, WebSocket};

fn connect(port: u16) -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(Duration::from_secs(60))).map(|()| stream)
}

pub(super) struct Answer {
    pub(super) status: u16,
    pub(super) head: String,
    pub(super) body: BufReader<TcpStream>,
}

/// `line` is a method and a path.
pub(super) fn request(port: u16, line: &str, headers: &[&str], body: &str) -> Option<Answer> {
    let mut stream = connect(port).ok()?;
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    // A refusal may come before all has been sent.
    let _ = write!(
        stream,
        "{line} HTTP/1.0\r\nHost: 127.0.0.1:{port}\r\n{headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let (mut body, mut head) = (BufReader::new(stream), String::new());
    while body.read_line(&mut head).ok()? > 2 {}
    Some(Answer { status: head.get(9..12)?.parse().ok()?, head, body })
}

pub(super) fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}")
}

impl Answer {
    pub(super) fn text(mut self) -> String {
        let mut text = String::new();
        self.body.read_to_string(&mut text).unwrap();
        text
    }

    pub(super) fn json(self) -> Value {
        let text = self.text();
        serde_json::from_str(&text).expect(&text)
    }

    /// The data of the next server-sent event, or `None` at the stream's end.
    pub(super) fn event(&mut self) -> Option<Value> {
        loop {
            let mut line = String::new();
            self.body.read_line(&mut line).ok().filter(|_| line.ends_with('\n'))?;
            if let Some(data) = line.strip_prefix("data: ") {
                return Some(serde_json::from_str(data).expect(data));
            }
        }
    }

    #[track_caller]
    pub(super) fn event_of(&mut self, kind: &str) -> Value {
        std::iter::from_fn(|| self.event()).find(|event| event["event_type"] == kind).expect(kind)
    }
}

pub(super) struct Socket(pub(super) WebSocket<TcpStream>);

impl Socket {
    /// An empty `token` is none. A refusal gives its status, and a port that is closed 0.
    pub(super) fn open(port: u16, path: &str, token: &str) -> Result<Self, u16> {
        let mut request = format!("ws://127.0.0.1:{port}{path}").into_client_request().unwrap();
        if !token.is_empty() {
            request
                .headers_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        match tungstenite::client(request, connect(port).map_err(|_| 0_u16)?) {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(HandshakeError::Failure(tungstenite::Error::Http(refusal))) => {
                Err(refusal.status().as_u16())
            }
            Err(_) => Err(0),
        }
    }

    pub(super) fn send(&mut self, frame: Value) {
        self.0.send(Message::text(frame.to_string())).unwrap();
    }

    pub(super) fn next(&mut self) -> Option<Value> {
        loop {
            if let Message::Text(text) = self.0.read().ok()? {
                return Some(serde_json::from_str(&text).unwrap());
            }
        }
    }

    /// The frames up to and with the first that `wanted` takes.
    #[track_caller]
    pub(super) fn until(&mut self, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut frames = Vec::new();
        while !frames.last().is_some_and(&wanted) {
            let Some(frame) = self.next() else { panic!("it closed after {frames:#?}") };
            frames.push(frame);
        }
        frames
    }

    #[track_caller]
    pub(super) fn frame_of(&mut self, kind: &str) -> Value {
        self.until(|frame| frame["kind"] == kind).pop().unwrap()
    }
}

/// Passes connections on to the first of some ports that takes them.
pub(super) struct Proxy {
    pub(super) port: u16,
    /// `None` while it refuses.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Proxy {
    pub(super) fn to(ports: Vec<u16>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            open: Arc::new(Some(Vec::new()).into()),
        };
        let open = Arc::downgrade(&proxy.open);
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Some(open) = open.upgrade() else { return };
                let Some(far) =
                    ports.iter().find_map(|port| TcpStream::connect(("127.0.0.1", *port)).ok())
                else {
                    continue;
                };
                let Some(open) = &mut *open.lock() else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || {
                        (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))
                    });
                }
                open.extend([near, far]);
            }
        });
        proxy
    }

    pub(super) fn cut(&self) {
        self.open
            .lock()
            .take()
            .into_iter()
            .flatten()
            .for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    pub(super) fn mend(&self) {
        self.open.lock().get_or_insert_default();
    }
}
