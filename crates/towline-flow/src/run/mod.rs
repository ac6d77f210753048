//! One run: the walk from node to node, and its end.

mod agents;
mod attempt;
mod fan_out;
mod nodes;
mod resume;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use attempt::Place;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{sleep_until, timeout};
use towline_acp::json::JsonBuf;
use towline_model::{Code, Failure};

use crate::bundle::{Bundle, Content, Subject};
use crate::graph::Kind;
use crate::host::GONE;
use crate::ledger::{Entry, Ledger, Origin, Sent};
use crate::state::{Live, Outcome, State, Status, slug};
use crate::{Flow, Result, Settings, now};

const INTERRUPTED: &str = "FLOW_INTERRUPTED";
/// For the flow's code to answer after a failure, when it may be in a loop.
const LAST_LOOK: Duration = Duration::from_millis(500);

/// How a run ended, or came to wait.
pub struct Ended {
    /// As its bundle has it.
    pub state: State,
    /// That bundle.
    pub folder: PathBuf,
    /// Why it neither completed nor waits.
    pub failure: Option<Failure>,
}

struct Run<'a> {
    flow: &'a Flow,
    settings: &'a Settings<'a>,
    books: RefCell<Books>,
    /// The projections have fallen behind.
    outdated: Notify,
}

struct Books {
    state: State,
    bundle: Bundle,
    ledger: Ledger,
    /// The last attempt at each node.
    attempts: HashMap<String, u64>,
    /// Those of nodes, and not of branches.
    steps_taken: u64,
    sessions: agents::Sessions,
    /// By node: prompts whose steps a crash cut short, and which may have been answered since.
    unheard: HashMap<String, Sent>,
    /// The branches of the fan-out in hand that have gone well, with their items' digests and their attempts.
    branches: HashMap<String, (String, String)>,
}

fn interrupted() -> Failure {
    Failure::runtime("Interrupted").with_detail(INTERRUPTED)
}

/// After it, no edge is followed and nothing is tried again.
fn is_fatal(failure: &Failure) -> bool {
    failure.is(INTERRUPTED) || failure.is(GONE)
}

impl Books {
    fn open(settings: &Settings<'_>, state: State, ledger: Ledger) -> Result<Self> {
        let id = &state.live.run_id;
        let bundle = Bundle::open(settings.sessions.home.flow_runs().join(id), id)?;
        let (attempts, steps_taken, sessions, unheard, branches) = Default::default();
        Ok(Self { state, bundle, ledger, attempts, steps_taken, sessions, unheard, branches })
    }
}

impl Flow {
    /// Starts a run. A failure here leaves no bundle; one of the run is in what is returned.
    pub async fn run(
        &self,
        input: JsonBuf,
        origin: Origin,
        settings: &Settings<'_>,
    ) -> Result<Ended> {
        self.check_permissions(settings)?;
        let titling = settings.stop.run_until_cancelled(self.host.call("title", [&input]));
        let (run_title, started_at) = (titling.await.ok_or_else(interrupted)??, now());
        let run_id = format!(
            "{}-{}-{}",
            started_at.replace([':', '.'], ""),
            slug(&self.graph.name),
            &uuid::Uuid::new_v4().to_string()[..8]
        );
        let (flow_name, flow_path, updated_at) =
            (self.graph.name.clone(), self.path.clone(), started_at.clone());
        let live = Live {
            run_id,
            flow_name,
            run_title,
            flow_path,
            started_at,
            updated_at,
            ..Live::default()
        };
        let (mut ledger, _) = Ledger::open(&settings.sessions.home, &live.run_id)?;
        ledger.add(&Entry::began(origin, &live, &input, self.host.sources()), false)?;

        let mut payload = json!({"flowName": live.flow_name, "runTitle": live.run_title, "flowPath": self.path.to_string_lossy()});
        payload
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let mut books = Books::open(settings, State { live, input, ..State::default() }, ledger)?;
        payload["inputArtifact"] =
            json!(books.bundle.artifact(Content::Json(&books.state.input), None)?);
        books.bundle.write("flow.json", &self.snapshot)?;
        books.bundle.project(&books.state)?;
        books.bundle.trace("run_started", Subject::default(), payload)?;
        Ok(Run::new(self, settings, books).finish(Some(&self.graph.start_at)).await)
    }
}

impl<'a> Run<'a> {
    fn new(flow: &'a Flow, settings: &'a Settings<'a>, books: Books) -> Self {
        Self { flow, settings, books: books.into(), outdated: Notify::new() }
    }

    fn books<T>(&self, with: impl FnOnce(&mut Books) -> T) -> T {
        with(&mut self.books.borrow_mut())
    }

    /// Changes the state, which the projections then follow.
    fn change<T>(&self, with: impl FnOnce(&mut Books) -> T) -> T {
        self.books(|books| {
            books.state.live.updated_at = now();
            if books.bundle.outdate_projections() {
                self.outdated.notify_one();
            }
            with(books)
        })
    }

    /// Never ends. What cannot be written now is tried again at the next change, and at the end.
    async fn keep_projecting(&self) -> ! {
        loop {
            match self.books(|books| books.bundle.due) {
                None => self.outdated.notified().await,
                Some(due) => {
                    sleep_until(due).await;
                    let _ = self.books(|books| books.bundle.project(&books.state));
                }
            }
        }
    }

    async fn finish(self, start: Option<&'a str>) -> Ended {
        let walked = tokio::select! {
            biased;
            never = self.keep_projecting() => never,
            walked = self.walk(start) => walked,
        };
        let patience = if walked.is_ok() { Duration::MAX } else { LAST_LOOK };
        let looking = async {
            match self
                .settings
                .stop
                .run_until_cancelled(timeout(patience, self.take_values()))
                .await
            {
                Some(Ok(Err(failure))) if walked.is_ok() => Err(failure),
                None if walked.is_ok() => Err(interrupted()),
                _ => walked,
            }
        };
        let walked = looking.await;
        let recorded = self.books(|books| books.end(&walked));
        self.dismiss_agents(matches!(walked, Ok(Status::Completed))).await;
        let Books { state, bundle, .. } = self.books.into_inner();
        let mut failure = walked.err().or(recorded.err());
        failure
            .iter_mut()
            .filter(|failure| is_fatal(failure))
            .for_each(|failure| failure.detail = None);
        Ended { state, folder: bundle.folder, failure }
    }

    async fn walk(&self, mut next: Option<&'a str>) -> Result<Status> {
        let graph = &self.flow.graph;
        while let Some((id, node)) = next.and_then(|id| graph.nodes.get_key_value(id)) {
            let most = self
                .settings
                .max_steps
                .or(graph.max_steps)
                .filter(|most| self.books(|books| books.steps_taken) >= *most);
            if let Some(most) = most {
                let message =
                    format!("The flow reached its limit of {most} steps, before node {id}");
                return Err(
                    Failure::runtime(message).with_context("a higher --max-steps lets it go on")
                );
            }
            let visited = self.visit(&Place::of(id, node), &self.settings.stop).await;
            let result = || self.books(|books| JsonBuf::of(&books.state.results.get(id)));
            next = match visited {
                Ok(_) if node.kind() == Kind::Checkpoint => return Ok(Status::Waiting),
                Ok(probed) => graph.next(id, result, &probed)?,
                Err(failure) if is_fatal(&failure) => return Err(failure),
                Err(failure) => {
                    self.books(|books| books.branches.clear());
                    Some(graph.recovery(id, &result()).ok_or(failure)?)
                }
            };
        }
        Ok(Status::Completed)
    }

    /// Callbacks share their values, and may have changed any since it was first written.
    async fn take_values(&self) -> Result<()> {
        #[derive(Deserialize)]
        struct Values {
            #[serde(default)]
            input: JsonBuf,
            outputs: IndexMap<String, JsonBuf>,
            /// By attempt, for those that are objects.
            steps: HashMap<String, JsonBuf>,
        }
        let Values { input, outputs, steps } = self.flow.host.call("values", ()).await?;
        self.books(|Books { state, .. }| {
            (state.input, state.outputs) = (input, outputs);
            for step in &mut state.steps {
                let Some(output) = steps.get(&step.attempt_id) else { continue };
                step.output = output.clone();
                if !step.trace.output_inline.is_absent() {
                    step.trace.output_inline = output.clone();
                }
            }
            for result in state.results.values_mut() {
                steps.get(&result.attempt_id).inspect(|output| result.output = (*output).clone());
            }
        });
        Ok(())
    }
}

impl Books {
    fn end(&mut self, walked: &Result<Status>) -> Result<()> {
        let (live, last) = (&mut self.state.live, self.state.steps.last());
        live.leave_node();
        live.updated_at = now();
        let event = match walked {
            Ok(Status::Waiting) => {
                let summary = last.and_then(|step| step.output.json().get("summary").string());
                live.waiting_on = last.map(|step| step.node_id.clone());
                (live.status, live.status_detail) =
                    (Status::Waiting, summary.or(live.waiting_on.clone()));
                None
            }
            Ok(_) => {
                self.ledger.add(&Entry::Completed, false)?;
                live.status = Status::Completed;
                Some(("run_completed", json!({"status": live.status})))
            }
            Err(failure) => {
                let (error, cut) = (
                    attempt::words(failure),
                    last.filter(|step| step.outcome == Outcome::Cancelled),
                );
                live.status =
                    if failure.code == Code::Timeout { Status::TimedOut } else { Status::Failed };
                live.status_detail =
                    Some(cut.map_or(error.into(), |step| {
                        format!("Failed in {}: {error}", step.node_id)
                    }));
                live.error = Some(error.into());
                Some(("run_failed", json!({"status": live.status, "error": error})))
            }
        };
        live.finished_at = event.as_ref().map(|_| live.updated_at.clone());
        self.bundle.project(&self.state)?;
        event.map_or(Ok(()), |(kind, payload)| self.bundle.trace(kind, Subject::default(), payload))
    }
}
