//! What happens in a session, from its files or from its tower.

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use towline_model::api::Detail;
use towline_model::terminal::RECENT_EVENTS;
use towline_model::{
    Approval, Code, Cursor, Event, Failure, Happening, Standing, State, Step, Transcript,
};
use towline_session::{Follower, History, Host, Reader};

use crate::Session;
use crate::session::Place;
use crate::stream::{Piece, Stream};

/// Where a [`Feed`] starts.
#[derive(Clone, Copy)]
pub enum From {
    /// With all that is stored.
    Start,
    /// This many turns back; for a terminal, far enough to show its screen.
    Turns(u32),
    /// Just after this.
    Cursor(Cursor),
}

/// Ask how things stand first, and then read: what was read is then no older than the answer.
pub struct Feed<'a> {
    session: &'a Session,
    source: Source<'a>,
    /// Where it started, once that is known.
    start: Option<Cursor>,
    /// For a session that is here: its governance requests, and whether it may have made one since.
    petitions: (Vec<Approval>, bool),
}

enum Source<'a> {
    Files { host: &'a Host, history: Box<History>, follower: Box<Follower> },
    Tower(Box<Mirror>),
}

struct Mirror {
    pieces: mpsc::Receiver<Result<Piece, Failure>>,
    /// Taken from those while waiting, and not yet read.
    next: Option<Result<Piece, Failure>>,
    transcript: Transcript,
    cursor: Cursor,
    open_turn: Option<String>,
    /// `None` until all that the tower had at first has been read.
    detail: Option<Box<Detail>>,
    /// It has changed since its reader last waited.
    fresh: bool,
    /// A turn has started or ended since.
    overtaken: bool,
    adrift: bool,
    over: bool,
    _streaming: JoinSet<()>,
}

impl Session {
    /// With `attach`, a session on a node is reached with a ticket that the node checks.
    pub async fn feed(&self, from: From, attach: bool) -> Result<Feed<'_>, Failure> {
        let source = match &self.place {
            Place::Here { host, head, .. } => {
                let files = host.files(head);
                let history = match from {
                    From::Start => History::whole(&files)?,
                    From::Turns(_) if head.has_terminal() => {
                        Reader::last_events(&files, RECENT_EVENTS)?.into()
                    }
                    From::Turns(turns) => Reader::recent(&files, turns as usize)?.into(),
                    From::Cursor(cursor) => Reader::after(&files, Some(cursor))?.into(),
                };
                Source::Files {
                    host,
                    history: history.into(),
                    follower: Follower::new(&files).into(),
                }
            }
            Place::Away(tower, session) => {
                let (cursor, turns) = match from {
                    From::Start => (Some(Cursor::default()), None),
                    From::Turns(turns) => (None, Some(turns)),
                    From::Cursor(cursor) => (Some(cursor), None),
                };
                let stream = Stream {
                    tower: tower.clone(),
                    session: (**session).clone(),
                    cursor,
                    turns,
                    attach,
                };
                let (opened, (sender, pieces), mut streaming) =
                    (stream.first().await?, mpsc::channel(4), JoinSet::new());
                streaming.spawn(stream.run(opened, sender));
                let (next, transcript, cursor, open_turn, detail, fresh, overtaken, adrift, over) =
                    Default::default();
                Source::Tower(
                    Mirror {
                        pieces,
                        next,
                        transcript,
                        cursor,
                        open_turn,
                        detail,
                        fresh,
                        overtaken,
                        adrift,
                        over,
                        _streaming: streaming,
                    }
                    .into(),
                )
            }
        };
        Ok(Feed { session: self, source, start: None, petitions: (Vec::new(), true) })
    }
}

impl Mirror {
    async fn read(
        &mut self,
        told: &mut Vec<Happening>,
        start: &mut Option<Cursor>,
    ) -> Result<bool, Failure> {
        if self.next.is_none() && (self.detail.is_none() || !self.pieces.is_empty()) {
            self.next = self.pieces.recv().await;
        }
        match self.next.take().transpose()? {
            None => return Ok(false),
            Some(Piece::Events(seen, batch)) => {
                start.get_or_insert(seen);
                for placed in batch.events(seen) {
                    self.overtaken |=
                        matches!(placed.event, Event::TurnStarted | Event::TurnResult(_));
                    match placed.event {
                        Event::Aside(_) => {}
                        Event::TurnResult(_) => self.open_turn = None,
                        _ => self.open_turn = placed.turn.as_deref().map(str::to_owned),
                    }
                    self.transcript.take(placed.event, placed.turn.as_deref(), told);
                }
                self.cursor = batch.end;
            }
            Some(Piece::Standing(detail)) => {
                (self.detail, self.fresh, self.overtaken, self.adrift) =
                    (Some(detail), true, false, false)
            }
            Some(Piece::Adrift) => self.adrift = true,
            Some(Piece::Over) => (self.over, self.fresh) = (true, true),
        }
        Ok(true)
    }

    /// How it stands, unless the node is catching up. An event that changes that comes with a new one.
    fn settled(&self) -> Option<&Standing> {
        self.detail
            .as_deref()
            .filter(|detail| detail.settled && !self.overtaken)
            .map(|detail| &detail.standing)
    }
}

impl Feed<'_> {
    /// Adds what has happened, and returns whether there may be more at once.
    pub async fn read(&mut self, told: &mut Vec<Happening>) -> Result<bool, Failure> {
        let more = match &mut self.source {
            Source::Files { history, .. } => {
                self.start.get_or_insert(history.reader().cursor());
                history.read(told)?
            }
            Source::Tower(mirror) => mirror.read(told, &mut self.start).await?,
        };
        let petitions = |happening: &Happening| matches!(&happening.step, Step::Tool(call) if call.label().contains("_approval"));
        self.petitions.1 |= told.iter().any(petitions);
        Ok(more)
    }

    /// Waits until there may be more to read, or the session may stand otherwise. Cancel-safe.
    pub async fn changed(&mut self) {
        match &mut self.source {
            Source::Files { follower, .. } => follower.changed().await,
            Source::Tower(mirror) if mirror.fresh || mirror.next.is_some() => mirror.fresh = false,
            Source::Tower(mirror) => {
                let ended = || Err(Failure::new(Code::NoSession, "The session has ended"));
                mirror.next = Some(mirror.pieces.recv().await.unwrap_or_else(ended));
            }
        }
    }

    /// Just after the last event that was read.
    pub fn cursor(&self) -> Cursor {
        match &self.source {
            Source::Files { history, .. } => history.reader().cursor(),
            Source::Tower(mirror) => mirror.cursor,
        }
    }

    /// Whether it started after the session did. Read first.
    pub fn skipped_any(&self) -> bool {
        self.start.is_some_and(|start| start.sequence > 0)
    }

    /// The turn that has started and, so far as has been read, not ended.
    pub fn open_turn(&self) -> Option<&str> {
        match &self.source {
            Source::Files { history, .. } => history.reader().open_turn(),
            Source::Tower(mirror) => mirror.open_turn.as_deref(),
        }
    }

    /// What has been read, folded: the calls that are running, and any screen.
    pub fn transcript(&self) -> &Transcript {
        match &self.source {
            Source::Files { history, .. } => history.transcript(),
            Source::Tower(mirror) => &mirror.transcript,
        }
    }

    /// The same, to change.
    pub fn transcript_mut(&mut self) -> &mut Transcript {
        match &mut self.source {
            Source::Files { history, .. } => history.transcript_mut(),
            Source::Tower(mirror) => &mut mirror.transcript,
        }
    }

    /// Whether the session has an owner, or may have.
    pub fn is_owned(&self) -> bool {
        match &self.source {
            Source::Files { follower, .. } => follower.is_owned(),
            Source::Tower(mirror) => {
                mirror.settled().is_none_or(|standing| standing.status.owner_pid.is_some())
            }
        }
    }

    /// Whether the session has ended, and nothing more will come.
    pub fn is_over(&self) -> bool {
        match &self.source {
            Source::Files { follower, .. } => follower.is_over(),
            Source::Tower(mirror) => mirror.over,
        }
    }

    /// Whether [`changed`](Self::changed) only returns for a reason. With no owner here, it polls.
    pub fn is_announced(&self) -> bool {
        matches!(self.source, Source::Tower(_)) || self.is_owned() || self.is_over()
    }

    /// Whether [`standing`](Self::standing) costs nothing, and can change with no event.
    pub fn is_remote(&self) -> bool {
        matches!(self.source, Source::Tower(_))
    }

    /// Why what it shows may be out of date.
    pub fn trouble(&self) -> Option<&'static str> {
        match &self.source {
            Source::Tower(mirror) if mirror.adrift => {
                Some("the tower is out of reach; reconnecting")
            }
            Source::Tower(mirror)
                if mirror.detail.as_ref().is_some_and(|detail| !detail.session.node_online) =>
            {
                Some("its node is away")
            }
            _ => None,
        }
    }

    /// The ids of the prompts that wait, if that is known.
    pub(crate) fn waiting_prompts(&self) -> Option<Vec<String>> {
        match &self.source {
            Source::Files { history, .. } => Some(history.reader().files().waiting_prompts()),
            Source::Tower(mirror) => mirror
                .settled()
                .map(|standing| standing.queue.iter().map(|prompt| prompt.id.clone()).collect()),
        }
    }

    /// How the session stands.
    pub async fn standing(&mut self) -> Result<Standing, Failure> {
        let mut standing = match &self.source {
            Source::Files { history, .. } => history.reader().files().standing().await?,
            Source::Tower(mirror) => {
                return Ok(mirror.detail.as_ref().map_or_default(|detail| detail.standing.clone()));
            }
        };
        if self.may_petition() {
            self.petitions = (self.session.petitions().await, false);
        }
        standing.approvals.extend(self.petitions.0.iter().cloned());
        Ok(standing)
    }

    pub(crate) fn may_petition(&self) -> bool {
        self.petitions.1 || !self.petitions.0.is_empty()
    }

    /// For a session with no owner: whether the prompt `turn` may yet end. One that is here is given an owner for that.
    pub async fn will_run(&self, turn: &str) -> Result<bool, Failure> {
        let standing = match &self.source {
            Source::Files { host, history, .. } => {
                return host.will_run(history.reader().files(), turn).await;
            }
            Source::Tower(mirror) if mirror.over => return Ok(false),
            Source::Tower(mirror) => mirror.settled(),
        };
        self.check_not_failed()?;
        let may = |now: &Standing| {
            now.supervised
                || now.status.owner_pid.is_some()
                || now.queue.iter().any(|prompt| prompt.id == turn)
        };
        Ok(standing.is_none_or(|now| may(now) || now.status.state == State::Terminated))
    }

    pub(crate) fn check_not_failed(&self) -> Result<(), Failure> {
        match &self.source {
            Source::Files { history, .. } => history.reader().files().check_not_failed(),
            Source::Tower(mirror) => match mirror
                .settled()
                .map(|standing| &standing.status)
                .filter(|status| status.state == State::Failed)
            {
                Some(status) => Err(Failure::runtime(status.error.as_deref().unwrap_or_default())
                    .with_detail("SESSION_FAILED")),
                None => Ok(()),
            },
        }
    }
}
