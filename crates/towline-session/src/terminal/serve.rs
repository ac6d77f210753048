//! The ACP that a host speaks to its owner.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio::time::{sleep, timeout};
use towline_acp::RpcError;
use towline_acp::wire::{self, Frame, Inbox, Kind, Peer};
use towline_model::terminal::{INPUT, INTERRUPT, Input, OUTPUT, Output};
use towline_model::{Failure, prompt_text};
use towline_process::Exit;

use super::display::Display;
use super::{Heard, Sink, Source};

/// A program that has written nothing for this long has had its say.
const QUIET: Duration = Duration::from_millis(300);
/// One that never falls quiet does not hold up the next prompt for longer than this.
const LONGEST_TURN: Duration = Duration::from_secs(5);
/// Some programs take an Enter that comes with a paste for a part of it.
const BEFORE_ENTER: Duration = Duration::from_millis(150);
/// The owner sends more only for viewers that type at once.
const MOST_WAITING: usize = 1024;

struct Host<K> {
    peer: Peer,
    display: RefCell<Display>,
    /// Fair, so that keys keep their order.
    keyboard: Mutex<K>,
    /// Changes with each output, and holds how the guest ended.
    activity: watch::Sender<Option<Exit>>,
    /// Until the owner has a journal, and says so with its first request, output waits.
    begun: Notify,
    asked: Notify,
    answers: RefCell<String>,
    cancelled: Cell<bool>,
}

/// Starts the guest once it is asked for a session, and serves until either it or the owner ends.
pub(super) async fn run<S: Source, K: Sink>(
    start: impl Future<Output = Result<(S, K), Failure>>,
) -> Result<u8, Failure> {
    let stdout = towline_process::stdout_writer().map_err(Failure::runtime)?;
    let (peer, mut inbox) = wire::connect(tokio::io::stdin(), stdout, wire::Options::default());
    let Some(opening) = greet(&peer, &mut inbox).await else { return Ok(0) };
    let (source, keyboard) = match start.await {
        Ok(started) => started,
        Err(failure) => {
            peer.refuse(opening.id(), &RpcError::new(RpcError::INTERNAL, &failure.message));
            let _ = peer.outbox().flushed().await;
            return Err(failure);
        }
    };
    let id = opening.params().get("sessionId").string();
    peer.respond(
        opening.id(),
        Ok(json!({"sessionId": id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string())})),
    );
    let (activity, begun, asked, answers, cancelled) = Default::default();
    let (display, keyboard) = (Display::new().into(), keyboard.into());
    let host = Host { peer, display, keyboard, activity, begun, asked, answers, cancelled };
    let exit = host.serve(source, inbox).await;
    let _ = host.peer.outbox().flushed().await;
    match exit {
        Some(exit) if !exit.success() => {
            let contents = host.display.borrow().screen().contents();
            let last = towline_model::text::tail(contents.trim_end(), 1000);
            eprintln!("{last}");
            let code = exit.code.or(exit.signal.map(|signal| 128 + signal));
            Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(1))
        }
        _ => Ok(0),
    }
}

/// Gives the request that opens the session. A guest has nothing to resume, so any can be.
async fn greet(peer: &Peer, inbox: &mut Inbox) -> Option<Frame> {
    loop {
        let request = inbox.next().await.ok()?;
        match &*request.method() {
            "session/new" | "session/resume" => return Some(request),
            "initialize" => {
                let offers = json!({"sessionCapabilities": {"resume": {}}});
                let about =
                    json!({"name": "towline-terminal", "version": env!("CARGO_PKG_VERSION")});
                let greeting =
                    json!({"protocolVersion": 1, "agentCapabilities": offers, "agentInfo": about});
                peer.respond(request.id(), Ok(greeting));
            }
            method if request.kind() == Kind::Request => {
                peer.refuse(request.id(), &RpcError::method_not_found(method))
            }
            _ => {}
        }
    }
}

impl<K: Sink> Host<K> {
    /// `None` if the owner left first.
    async fn serve(&self, source: impl Source, mut inbox: Inbox) -> Option<Exit> {
        let ((prompts, mut next_prompt), (inputs, mut next_input)) =
            (mpsc::channel(1), mpsc::channel(MOST_WAITING));
        let hearing = async {
            while let Ok(frame) = inbox.next().await {
                self.begun.notify_one();
                let queue: &mpsc::Sender<Frame> = match &*frame.method() {
                    "session/prompt" => {
                        self.cancelled.set(false);
                        &prompts
                    }
                    "session/cancel" => {
                        self.cancelled.set(true);
                        self.activity.send_modify(|_| {});
                        continue;
                    }
                    INPUT => &inputs,
                    method => {
                        if frame.kind() == Kind::Request {
                            self.peer.refuse(frame.id(), &RpcError::method_not_found(method));
                        }
                        continue;
                    }
                };
                let _ = queue.send(frame).await;
            }
        };
        // Both end once the guest has, but not before they have answered what they began.
        let prompting =
            self.answer_each(&mut next_prompt, async |request| self.turn(request).await);
        let typing =
            self.answer_each(&mut next_input, async |request| self.take_input(request).await);
        tokio::select! {
            () = hearing => None,
            () = self.answer_guest() => None,
            (exit, (), ()) = async { tokio::join!(self.pass_on(source), prompting, typing) } => Some(exit),
        }
    }

    async fn answer_each(
        &self,
        requests: &mut mpsc::Receiver<Frame>,
        answer: impl AsyncFn(&Frame) -> Result<Value, Failure>,
    ) {
        let mut activity = self.activity.subscribe();
        loop {
            let request = tokio::select! {
                biased;
                _ = activity.wait_for(Option::is_some) => return,
                Some(request) = requests.recv() => request,
            };
            // Not an internal error, after which a prompt may be tried again.
            let refusal =
                |failure: Failure| RpcError::new(RpcError::INVALID_PARAMS, &failure.message);
            self.peer.respond(request.id(), answer(&request).await.map_err(refusal));
        }
    }

    fn show(&self, output: Output) {
        let _ = self.peer.notify(OUTPUT, output);
    }

    async fn pass_on(&self, mut source: impl Source) -> Exit {
        self.begun.notified().await;
        self.show(self.display.borrow_mut().picture());
        loop {
            self.peer.room().await;
            let wants_picture = self.display.borrow().wants_picture();
            let heard = tokio::select! {
                biased;
                heard = source.next() => Some(heard),
                () = sleep(QUIET), if wants_picture => None,
            };
            let display = &mut *self.display.borrow_mut();
            match heard {
                Some(Heard::Data(data)) => self.show(display.write(data)),
                Some(Heard::Drawing(size, data)) => self.show(display.draw(size, data)),
                Some(Heard::Ended(exit)) => {
                    self.activity.send_replace(Some(exit));
                    return exit;
                }
                None => {
                    self.show(display.picture());
                    continue;
                }
            }
            self.activity.send_modify(|_| {});
            // A program that asks without reading is not owed every answer.
            let (answers, mut owed) = (display.take_answers(), self.answers.borrow_mut());
            if !answers.is_empty() && owed.len() < 1024 {
                *owed += &answers;
                self.asked.notify_one();
            }
        }
    }

    /// Never ends.
    async fn answer_guest(&self) {
        loop {
            self.asked.notified().await;
            let mut keyboard = self.keyboard.lock().await;
            let _ = keyboard.press(self.answers.take().as_bytes()).await;
        }
    }

    async fn take_input(&self, request: &Frame) -> Result<Value, Failure> {
        let Input { size, keys } = request.params().try_decode().map_err(Failure::usage)?;
        let mut keyboard = self.keyboard.lock().await;
        if let Some(size) = size {
            let (ours, mut display) = (keyboard.resize(size)?, self.display.borrow_mut());
            if ours {
                display.resize(size);
            }
            // A viewer that has just come may have no picture, if history is short-lived.
            self.show(display.picture());
        }
        if !keys.is_empty() {
            keyboard.press(&keys).await?;
        }
        Ok(json!({}))
    }

    async fn turn(&self, request: &Frame) -> Result<Value, Failure> {
        let text = prompt_text(request.params().get("prompt")).replace("\r\n", "\n");
        if let Some(key) = text.chars().find(|key| key.is_control() && !matches!(key, '\n' | '\t'))
        {
            return Err(Failure::usage(format_args!(
                "A terminal would take {key:?} for a key; nothing was typed"
            )));
        }
        // A program that is starting may yet throw its input away.
        self.settle(BEFORE_ENTER, QUIET * 3).await;
        if let Some(exit) = *self.activity.borrow() {
            return Err(Failure::runtime(format_args!(
                "The program has ended ({exit}); nothing was typed"
            )));
        }
        if self.cancelled.get() {
            return Ok(json!({"stopReason": "cancelled"}));
        }
        self.display.borrow_mut().begin_turn().into_iter().for_each(|picture| self.show(picture));
        self.type_line(text.trim_end_matches('\n')).await?;
        self.settle(QUIET, LONGEST_TURN).await;
        let (reply, exit) = (self.display.borrow_mut().end_turn(), *self.activity.borrow());
        let reply =
            if reply.trim().is_empty() { "(typed, and nothing was printed)" } else { &reply };
        let update = json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": reply}});
        let _ = self.peer.notify(
            "session/update",
            json!({"sessionId": request.params().get("sessionId"), "update": update}),
        );
        match exit {
            Some(exit) if !exit.success() => {
                Err(Failure::runtime(format_args!("The program ended ({exit})")))
            }
            None if self.cancelled.get() => {
                self.keyboard.lock().await.press(&[INTERRUPT]).await?;
                Ok(json!({"stopReason": "cancelled"}))
            }
            _ => Ok(json!({"stopReason": "end_turn"})),
        }
    }

    async fn type_line(&self, text: &str) -> Result<(), Failure> {
        let mut keyboard = self.keyboard.lock().await;
        let bracketed = self.display.borrow().screen().bracketed_paste();
        keyboard.paste(text, bracketed).await?;
        if bracketed {
            sleep(BEFORE_ENTER).await;
        }
        keyboard.press(b"\r").await.map_err(|failure| {
            Failure::runtime(format_args!("The text was typed. Of Enter: {failure}"))
        })
    }

    /// Waits until the guest has been `quiet` for that long, or has ended, or the turn is cancelled.
    async fn settle(&self, quiet: Duration, longest: Duration) {
        let mut activity = self.activity.subscribe();
        let settling = async {
            while !self.cancelled.get()
                && activity.borrow_and_update().is_none()
                && timeout(quiet, activity.changed()).await.is_ok()
            {}
        };
        let _ = timeout(longest, settling).await;
    }
}
