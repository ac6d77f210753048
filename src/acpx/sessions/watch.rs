//! `sessions watch`, which reads the journal and so starts nothing and holds up nobody.

use std::time::Duration;

use towline_acp::wire::{Frame, Outbox};
use towline_model::{Cursor, Directions, Event, Failure};
use towline_session::Reader;
use towline_session::config::Format;
use towline_session::store::{Files, StoreError};

use super::Target;
use crate::print::{self, Printer, Suppressor};
use crate::runtime;
use crate::stage::{Cut, Stage};

const POLL: Duration = Duration::from_millis(40);

pub(super) fn run(target: &Target<'_>) -> Result<u8, Failure> {
    let files = target.files(&target.exact()?);
    let cursor =
        target.context.args.local.get("--cursor").map(|cursor| Cursor::decode(cursor, files.id()));
    let reader = Reader::after(&files, cursor.transpose()?)?.without_asides();
    let work = async {
        let mut stage = Stage::open()?;
        let mut screen = Screen::new(target, stage.stdout.clone());
        let watched = stage.until_cut(follow(&files, reader, &mut screen)).await;
        if target.format() == Format::Quiet {
            screen.printer.flush();
        }
        match stage.close().await {
            Some(Cut::Interrupted(_)) => Ok(0),
            Some(cut) => cut.exit(),
            None => watched.unwrap_or(Ok(())).map(|()| 0),
        }
    };
    runtime::run(work).map_err(Failure::runtime)?
}

async fn follow(files: &Files, mut reader: Reader, screen: &mut Screen) -> Result<(), Failure> {
    let mut damage = None;
    let mut ownerless_at = None;
    loop {
        match reader.next() {
            Ok(Some(event)) => {
                screen.show(files.id(), &reader, event);
                tokio::task::coop::consume_budget().await;
                screen.stdout.room().await;
                continue;
            }
            // What follows a bad line is still worth showing.
            Err(corrupt @ StoreError::Corrupt { .. }) => {
                screen.reporter.notice(&corrupt.to_string());
                damage = Some(corrupt);
                continue;
            }
            other => drop(other?),
        }
        // Only a read that began after the owner had gone has seen all that it wrote.
        let ownerless = files.lease_holder().is_none();
        let settled = ownerless && ownerless_at == Some(reader.cursor());
        ownerless_at = ownerless.then(|| reader.cursor());
        match reader.open_turn() {
            _ if ownerless && !settled => continue,
            // One whose prompt is still stored was never sent, and the next owner carries on with it.
            Some(turn) if settled && !files.waiting_prompts().iter().any(|id| id == turn) => {
                let message = format!(
                    "Session owner ended without a settled result for request {turn}; its outcome is \
                     unknown. Resume watching from the last cursor after recovery, and do not \
                     automatically replay the prompt."
                );
                return Err(Failure::runtime(message)
                    .with_detail("WATCH_OUTCOME_UNKNOWN")
                    .with_retryable(false));
            }
            _ if settled && files.head()?.is_none_or(|head| head.closed) => {
                return damage.map_or(Ok(()), |damage| Err(damage.into()));
            }
            _ => tokio::time::sleep(POLL).await,
        }
    }
}

struct Screen {
    reporter: crate::acpx::report::Reporter,
    stdout: Outbox,
    out: print::Out,
    printer: Box<dyn Printer>,
    directions: Directions,
    suppressor: Option<Suppressor>,
}

impl Screen {
    fn new(target: &Target<'_>, stdout: Outbox) -> Self {
        let suppress_reads = target.context.args.global.has("--suppress-reads");
        Self {
            reporter: target.context.reporter,
            printer: print::printer(target.format(), suppress_reads, stdout.clone()),
            out: print::Out::new(stdout.clone()),
            stdout,
            directions: Directions::default(),
            suppressor: suppress_reads.then(Suppressor::default),
        }
    }

    fn show(&mut self, id: &str, reader: &Reader, mut event: Event) {
        let (format, turn) = (self.reporter.format, reader.request_id());
        if let Event::TurnStarted = event {
            self.printer = print::printer(format, self.suppressor.is_some(), self.stdout.clone());
            self.suppressor = self.suppressor.take().map(|_| Suppressor::default());
            self.directions = Directions::default();
        }
        let lifecycle = match &mut event {
            Event::Message(frame) if format == Format::Json => {
                let direction = self.directions.of(frame);
                let hidden = self.suppressor.as_mut().and_then(|s| s.rewrite(direction, frame));
                *frame = hidden
                    .and_then(|line| Frame::parse(line.into()))
                    .unwrap_or_else(|| frame.clone());
                String::new()
            }
            Event::Message(frame) => return self.printer.frame(self.directions.of(frame), frame),
            Event::TurnStarted => "started".to_owned(),
            Event::TurnResult(result) => {
                self.printer.flush();
                let detail = result
                    .error
                    .as_ref()
                    .map(|error| &error.message)
                    .or(result.stop_reason.as_ref());
                detail
                    .map_or(result.status.clone(), |detail| format!("{}: {detail}", result.status))
            }
            Event::Aside(_) => return,
        };
        let cursor = reader.cursor().encode(id);
        match format {
            Format::Json => self.out.write(
                &(serde_json::to_string(&event.view(&cursor, turn)).unwrap_or_default() + "\n"),
            ),
            Format::Text => self
                .out
                .write(&format!("\n[{}] {lifecycle} cursor={cursor}\n", turn.unwrap_or_default())),
            Format::Quiet => {}
        }
    }
}
