//! Zellij's command line, and a whole session seen as one of its clients sees it.

use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::timeout;
use towline_model::Failure;
use towline_model::runtime::ZELLIJ;
use towline_process::Keyboard;

use super::{Guest, Heard, Source, pty};

const PATIENCE: Duration = Duration::from_secs(20);
/// Each of Zellij's commands first probes for sessions, and on a busy machine may miss one that runs.
const PROBES: usize = 4;
/// The first release whose commands can address a pane.
const WITH_PANES: [u32; 2] = [0, 44];

pub(super) fn command(args: &[&str]) -> Command {
    let mut command = Command::from(towline_process::command(ZELLIJ));
    command.args(args).stdin(Stdio::null()).kill_on_drop(true);
    command
}

pub(super) fn cannot_start(error: std::io::Error) -> Failure {
    Failure::runtime(format_args!("Cannot run `zellij`, which must be on PATH: {error}"))
}

/// Repeats `attempt` while it may only have `overlooked` a session.
async fn insist<T, F: Future<Output = T>>(
    attempt: impl Fn() -> F,
    overlooked: impl Fn(&T) -> bool,
) -> T {
    for _ in 1..PROBES {
        let outcome = attempt().await;
        if !overlooked(&outcome) {
            return outcome;
        }
    }
    attempt().await
}

/// What it prints, or what it complains of.
pub(super) async fn ask(args: &[&str]) -> Result<Result<String, String>, Failure> {
    insist(|| ask_once(args), |said| matches!(said, Ok(Err(text)) if found_no_session(text))).await
}

async fn ask_once(args: &[&str]) -> Result<Result<String, String>, Failure> {
    let late = |_| Failure::runtime("Zellij did not answer; outcome unknown");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    let ran =
        timeout(PATIENCE, command(args).output()).await.map_err(late)?.map_err(cannot_start)?;
    Ok(if ran.status.success() { Ok(text(&ran.stdout)) } else { Err(text(&ran.stderr)) })
}

/// Then nothing was sent, so it is safe to try again.
fn found_no_session(complaint: &str) -> bool {
    let complaint = complaint.to_lowercase();
    ["no active", "no session with the name", "' not found"]
        .iter()
        .any(|words| complaint.contains(words))
}

/// The sessions that are running. Attaching to one that has exited would run its commands again.
async fn running(sought: Option<&str>) -> Result<Vec<String>, Failure> {
    let list = || async {
        // With none, it fails.
        let listed = ask_once(&["list-sessions", "--no-formatting"]).await?.unwrap_or_default();
        let sessions = listed.lines().filter_map(|line| line.rsplit_once(" [Created "));
        let running = sessions.filter(|(_, about)| !about.contains("EXITED"));
        Ok(running.map(|(name, _)| name.to_owned()).collect())
    };
    let lacks = |names: &Vec<String>| !names.iter().any(|name| sought.is_none_or(|s| s == name));
    insist(list, |listed| listed.as_ref().is_ok_and(lacks)).await
}

/// Whether Zellij says that it is not running.
pub(super) async fn has_ended(session: &str) -> bool {
    running(Some(session)).await.is_ok_and(|names| names.iter().all(|name| name != session))
}

/// The running session that is `wanted`; with none, the one called `title`, or the only one.
async fn choose(wanted: Option<&str>, title: Option<&str>) -> Result<String, Failure> {
    let running = running(wanted.or(title)).await?;
    let named = running.iter().find(|name| Some(name.as_str()) == wanted.or(title));
    let only = running.first().filter(|_| running.len() == 1 && wanted.is_none());
    named.or(only).cloned().ok_or_else(|| {
        let others = if running.is_empty() {
            "none is".into()
        } else {
            format!("these are: {}", running.join(", "))
        };
        Failure::usage(match wanted {
            Some(name) => format!("No Zellij session called {name:?} is running; {others}"),
            None => format!("Name a Zellij session that is running, with --session; {others}"),
        })
    })
}

/// Checks what can be checked before a session is made.
pub(crate) async fn guest(
    session: Option<&str>,
    title: Option<&str>,
    pane: Option<&str>,
) -> Result<Guest, Failure> {
    let number = |pane: &str| {
        let unfit = |_| {
            Failure::usage(format_args!(
                "A pane is a number, or such as terminal_3; {pane:?} is not"
            ))
        };
        pane.trim().trim_start_matches("terminal_").parse().map_err(unfit)
    };
    let pane = pane.map(number).transpose()?;
    if pane.is_some() {
        let version = ask(&["--version"]).await?.map_err(Failure::runtime)?;
        let numbers = version
            .rsplit(' ')
            .next()
            .unwrap_or_default()
            .split('.')
            .map_while(|part| part.parse::<u32>().ok());
        if numbers.lt(WITH_PANES) {
            return Err(Failure::usage(format_args!(
                "--pane needs Zellij 0.44 or later, and this is {version}; without it the whole session is bridged"
            )));
        }
    }
    Ok(Guest::Zellij { session: choose(session, title).await?, pane })
}

/// A client of Zellij's, with what it has written so far.
pub(super) struct Client(Option<String>, pty::Program);

/// Returns once the session is on the screen, since keys before that would be lost.
pub(super) async fn bridge(session: &str) -> Result<(Client, Keyboard), Failure> {
    choose(Some(session), None).await?;
    let overlooked = |failure: &Failure| found_no_session(&failure.message);
    insist(|| attach(session), |attached| attached.as_ref().is_err_and(overlooked)).await
}

async fn attach(session: &str) -> Result<(Client, Keyboard), Failure> {
    // Whatever the user's config says, our leaving must not end their session.
    let words = [ZELLIJ, "attach", session, "options", "--on-force-close", "detach"];
    let (mut client, keyboard) = pty::start(&words.map(str::to_owned))?;
    let (mut written, mut screen) =
        (String::new(), towline_model::terminal::Size::USUAL.emulator(()));
    // The server places the cursor or hides it in each frame that it draws.
    while !(screen.screen().alternate_screen()
        && written.contains("\x1b[?25")
        && written.len() > 1000)
    {
        let Ok(Heard::Data(data)) = timeout(PATIENCE, client.next()).await else {
            let said = towline_model::terminal::plain_text(&written);
            return Err(Failure::runtime(format_args!(
                "Zellij did not attach to {session}: {}",
                said.trim()
            )));
        };
        screen.process(data.as_bytes());
        written += &data;
    }
    Ok((Client(Some(written), client), keyboard))
}

impl Source for Client {
    async fn next(&mut self) -> Heard {
        match self.0.take() {
            Some(written) => Heard::Data(written),
            None => self.1.next().await,
        }
    }
}
