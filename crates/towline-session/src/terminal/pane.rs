//! One pane of a Zellij session, reached by Zellij's commands, so that no focus moves.
//!
//! Those commands succeed on a pane that is gone, and Enter in one whose command has exited runs that
//! again. So the pane is looked at before and after each input. A look is repeated if Zellij loses the
//! answer; input never is.

use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};
use tokio::time::timeout;
use towline_model::Failure;
use towline_model::terminal::Size;
use towline_process::Exit;
use unicode_width::UnicodeWidthStr;

use super::zellij::{self, ask};
use super::{Heard, Sink, Source};

const MOST_LOOKS: u32 = 12;
/// For the first look's answer. Each further one waits this much longer.
const LOOK_PATIENCE: Duration = Duration::from_millis(500);
/// Each is an argument, and the system limits those.
const LONGEST_PASTE: usize = 100_000;
const MOST_KEYS: usize = 16 << 10;

#[derive(Clone)]
pub(super) struct Pane {
    session: String,
    id: u32,
}

pub(super) struct Subscription {
    lines: Lines<BufReader<ChildStdout>>,
    child: Child,
    pane: Pane,
    /// Of those before it, how many in a row ended with no drawing.
    in_vain: u32,
}

#[derive(Deserialize)]
struct Listed {
    id: u32,
    is_plugin: bool,
    exited: bool,
    is_held: bool,
}

#[derive(Deserialize)]
struct Update {
    viewport: Vec<String>,
}

pub(super) async fn open(session: String, id: u32) -> Result<(Subscription, Pane), Failure> {
    let pane = Pane { session, id };
    pane.look().await?.ok_or_else(|| pane.failure("does not exist"))?;
    Ok((pane.subscribe(0)?, pane))
}

impl Source for Subscription {
    async fn next(&mut self) -> Heard {
        loop {
            while let Ok(Some(line)) = self.lines.next_line().await {
                if let Ok(Update { viewport }) = serde_json::from_str(&line) {
                    self.in_vain = 0;
                    return drawing(&viewport);
                }
            }
            let ended = self.child.wait().await.ok().and_then(|status| status.code());
            // On a busy machine Zellij also ends, with success, a subscription to a pane that is open.
            let code = match self.pane.look().await {
                Ok(None) => ended,
                Err(_) if zellij::has_ended(&self.pane.session).await => ended,
                Ok(Some(_)) if self.in_vain < MOST_LOOKS => {
                    if let Ok(again) = self.pane.subscribe(self.in_vain + 1) {
                        *self = again;
                        continue;
                    }
                    Some(1)
                }
                Ok(Some(_)) | Err(_) => Some(1),
            };
            return Heard::Ended(Exit { code, signal: None });
        }
    }
}

fn drawing(viewport: &[String]) -> Heard {
    let widths = viewport.iter().map(|row| towline_model::terminal::plain_text(row).width());
    let small = |count: usize| u16::try_from(count).unwrap_or(u16::MAX);
    let cols = small(widths.max().unwrap_or(0)).max(Size::USUAL.cols);
    let size = Size { cols, rows: small(viewport.len()).max(Size::USUAL.rows) };
    Heard::Drawing(size, format!("\x1b[m\x1b[H\x1b[2J\x1b[?25l{}", viewport.join("\x1b[m\r\n")))
}

impl Pane {
    fn name(&self) -> String {
        format!("terminal_{}", self.id)
    }

    fn failure(&self, what: &str) -> Failure {
        Failure::runtime(format_args!(
            "Pane {} of Zellij session {} {what}",
            self.name(),
            self.session
        ))
    }

    fn subscribe(&self, in_vain: u32) -> Result<Subscription, Failure> {
        let name = self.name();
        let args = [
            "--session",
            &self.session,
            "subscribe",
            "--pane-id",
            &name,
            "--format",
            "json",
            "--ansi",
        ];
        let mut child =
            zellij::command(&args).stdout(Stdio::piped()).spawn().map_err(zellij::cannot_start)?;
        let output = child.stdout.take().ok_or_else(|| self.failure("cannot be read"))?;
        Ok(Subscription {
            lines: BufReader::new(output).lines(),
            child,
            pane: self.clone(),
            in_vain,
        })
    }

    async fn act(&self, args: &[&str]) -> Result<String, Failure> {
        let answer = ask(&[&["--session", &self.session, "action"], args].concat()).await?;
        answer.map_err(|complaint| self.failure(&format!("is out of reach: {complaint}")))
    }

    /// Whether its command is running, if it exists.
    async fn look(&self) -> Result<Option<bool>, Failure> {
        for look in 1..=MOST_LOOKS {
            if let Ok(answer) =
                timeout(look * LOOK_PATIENCE, self.act(&["list-panes", "--json"])).await
                && let Ok(panes) = serde_json::from_str::<Vec<Listed>>(&answer?)
            {
                let ours = panes.iter().find(|pane| pane.id == self.id && !pane.is_plugin);
                return Ok(ours.map(|pane| !pane.exited && !pane.is_held));
            }
        }
        Err(self.failure("is out of reach: Zellij does not list its panes"))
    }

    async fn deliver(&self, action: &str, what: &[&str]) -> Result<(), Failure> {
        match self.look().await? {
            Some(true) => {}
            Some(false) => return Err(self.failure("has no running command; this was not typed")),
            None => return Err(self.failure("has closed; this was not typed")),
        }
        self.act(&[&[action, "--pane-id", &self.name(), "--"], what].concat()).await?;
        match self.look().await {
            Ok(Some(true)) => Ok(()),
            _ => Err(self.failure("ended as this was typed; outcome unknown")),
        }
    }
}

impl Sink for Pane {
    async fn press(&mut self, keys: &[u8]) -> Result<(), Failure> {
        if keys.len() > MOST_KEYS {
            return Err(self.failure("takes up to 16 KiB of keys at once; nothing was typed"));
        }
        let numbers: Vec<String> = keys.iter().map(u8::to_string).collect();
        self.deliver("write", &numbers.iter().map(String::as_str).collect::<Vec<_>>()).await
    }

    async fn paste(&mut self, text: &str, _: bool) -> Result<(), Failure> {
        if text.len() > LONGEST_PASTE {
            return Err(self.failure("takes prompts of up to 100,000 bytes; nothing was typed"));
        }
        self.deliver("paste", &[text]).await
    }

    fn resize(&mut self, _: Size) -> Result<bool, Failure> {
        Ok(false)
    }
}
