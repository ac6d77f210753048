//! Taking a run up again from its ledger.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use serde_json::json;
use towline_acp::json::JsonBuf;
use towline_model::Failure;

use super::{Books, Ended, Run, interrupted};
use crate::bundle::Subject;
use crate::graph::Kind;
use crate::ledger::{Changes, Entry, Exact, Finished, Kept, Ledger};
use crate::state::{Outcome, State};
use crate::{Flow, Result, Settings, now, sha256};

/// What the ledger says beyond the state.
#[derive(Default)]
struct Past {
    sources: BTreeMap<PathBuf, String>,
    /// Why a value that later steps can see cannot be restored, by whose it is. `None` is the input.
    obstacles: BTreeMap<Option<String>, String>,
    variables: BTreeSet<String>,
    /// How many steps have gone well since the host last looked for changes made in place.
    unchecked: usize,
    /// The attempts that began and did not end.
    open: HashMap<String, u64>,
    /// The last step of a node, and whether that is to be tried again.
    last: Option<(String, Outcome, bool)>,
    /// Whether the checkpoint that it may be has been answered.
    answered: bool,
}

impl Past {
    fn note(&mut self, whose: Option<&str>, exact: Option<&Exact>) {
        match exact {
            Some(Exact::Obstacle(what)) => {
                self.obstacles.insert(whose.map(Into::into), what.clone())
            }
            _ => self.obstacles.remove(&whose.map(Into::into)),
        };
    }

    fn note_changes(&mut self, Changes { outputs, input, variables }: &Changes) {
        outputs.iter().for_each(|(node, kept)| self.note(Some(node), kept.exact.as_ref()));
        input.iter().for_each(|kept| self.note(None, kept.exact.as_ref()));
        self.variables.extend(variables.iter().cloned());
        self.unchecked = 0;
    }

    /// Why the run might not go on as it would have.
    fn doubts(&self) -> Vec<String> {
        let changed = self
            .sources
            .iter()
            .filter(|(path, hash)| std::fs::read(path).ok().map(sha256).as_ref() != Some(hash));
        let lost = self.obstacles.iter().map(|(whose, what)| match whose {
            Some(node) => format!("the output of {node} cannot be restored, since it holds {what}"),
            None => format!("the input cannot be restored, since it holds {what}"),
        });
        let unset = self.variables.iter().filter(|name| std::env::var_os(name).is_none());
        let unset = unset
            .map(|name| format!("an earlier step set the variable {name}, which is not set here"));
        changed
            .map(|(path, _)| format!("{} has changed", path.display()))
            .chain(lost)
            .chain(unset)
            .collect()
    }
}

impl Flow {
    /// Carries on the run `id`. An `answer` is merged into its input, and into the output of a checkpoint
    /// that it waits at. Unless `forced`, it refuses where the run might not go on as it would have.
    pub async fn resume(
        &self,
        id: &str,
        answer: Option<JsonBuf>,
        forced: bool,
        settings: &Settings<'_>,
    ) -> Result<Ended> {
        self.check_permissions(settings)?;
        let (ledger, entries) = Ledger::open(&settings.sessions.home, id)?;
        let mut entries = entries.into_iter();
        let Some(Entry::Began { live, input, sources, .. }) = entries.next() else {
            return Err(Failure::runtime(format_args!("Run {id} has nothing to resume from")));
        };
        self.host.tell(
            "restore",
            [Changes {
                input: Some(Kept { json: input.clone(), exact: None }),
                ..Changes::default()
            }],
        );
        let run = Run::new(
            self,
            settings,
            Books::open(settings, State { live: *live, input, ..State::default() }, ledger)?,
        );
        let mut past = Past { sources, ..Past::default() };
        entries.try_for_each(|entry| run.replay(entry, &mut past))?;

        let doubts = past.doubts();
        if !forced && !doubts.is_empty() {
            return Err(Failure::runtime(format_args!(
                "Cannot resume run {id}: {}. With --force it goes on all the same",
                doubts.join("; ")
            )));
        }
        doubts.iter().for_each(|doubt| settings.progress.notice(doubt));
        if past.unchecked > 0 {
            let count = past.unchecked;
            settings.progress.notice(&format!("if the last {count} steps changed an earlier output in place, that change is not restored"));
        }
        for (node, attempt) in past
            .open
            .iter()
            .filter(|(node, _)| !run.books(|books| books.unheard.contains_key(*node)))
        {
            settings.progress.notice(&format!(
                "step {node}#{attempt} was cut short, and may have done part of its work"
            ));
        }
        let next = settings
            .stop
            .run_until_cancelled(run.pick_up(&past, answer))
            .await
            .ok_or_else(interrupted)??;
        Ok(run.finish(next).await)
    }
}

impl<'a> Run<'a> {
    fn replay(&self, entry: Entry, past: &mut Past) -> Result<()> {
        let books = &mut *self.books.borrow_mut();
        match entry {
            Entry::Began { .. } => {}
            Entry::Completed => {
                return Err(Failure::usage(format_args!(
                    "Run {} has completed",
                    books.state.live.run_id
                )));
            }
            Entry::Resumed { sources, changes } => {
                (past.sources, past.answered) = (sources, true);
                past.open.clear();
                past.note_changes(&changes);
                self.flow.host.tell("restore", [&changes]);
                books.apply(&changes);
            }
            Entry::Started { node, attempt } => {
                past.open.insert(node.clone(), attempt);
                books.attempts.insert(node, attempt);
            }
            Entry::Bound { binding, model } => {
                books.bundle.list_session(&binding);
                books.bind(*binding, model);
            }
            Entry::Sent(sent) => drop(books.unheard.insert(sent.node.clone(), *sent)),
            Entry::Finished(finished) => {
                let Finished { step, exact, changes, branch, again } = &*finished;
                past.open.remove(&step.node_id);
                past.unchecked += usize::from(step.outcome == Outcome::Ok);
                if let Some(changes) = changes {
                    past.note_changes(changes);
                    self.flow.host.tell("restore", [changes]);
                }
                if step.outcome == Outcome::Ok {
                    past.note(Some(&step.node_id), exact.as_ref());
                }
                if branch.is_none() {
                    (past.last, past.answered) =
                        (Some((step.node_id.clone(), step.outcome, *again)), false);
                }
                self.tell_step(
                    &finished,
                    Some(&Kept { json: step.output.clone(), exact: exact.clone() }),
                );
                books.take(*finished);
                // The branches of a fan-out that has been joined are part of its output.
                past.obstacles.retain(|whose, _| {
                    whose.as_ref().is_none_or(|node| {
                        books.state.results.contains_key(node) || books.branches.contains_key(node)
                    })
                });
            }
        }
        Ok(())
    }

    /// Gives the node to go on with. Nothing is written until that is known.
    async fn pick_up(&self, past: &Past, answer: Option<JsonBuf>) -> Result<Option<&'a str>> {
        let (graph, host) = (&self.flow.graph, &self.flow.host);
        let missing = |node| {
            Failure::runtime(format_args!(
                "The flow no longer has the node {node}, where the run stood"
            ))
        };
        let last = past.last.as_ref().map(|(id, outcome, again)| {
            graph
                .nodes
                .get_key_value(id)
                .map(|(id, node)| (&**id, node, *outcome, *again))
                .ok_or_else(|| missing(id))
        });
        let last = last.transpose()?;
        let waiting = last.filter(|(_, node, outcome, _)| {
            node.kind() == Kind::Checkpoint && *outcome == Outcome::Ok && !past.answered
        });
        let changes = match answer {
            Some(answer) => host.call("answer", (answer, waiting.map(|(id, ..)| id))).await?,
            None => Changes::default(),
        };
        let result = |id: &str| self.books(|books| JsonBuf::of(&books.state.results.get(id)));
        let next = match last {
            None => Some(&*graph.start_at),
            Some((id, _, Outcome::Ok, _)) => {
                let (probed,): (JsonBuf,) = host.call("probe", (id, graph.probe(id))).await?;
                let hint = |failure: Failure| {
                    if waiting.is_some() {
                        failure.with_context("give the checkpoint its answer with --input-json")
                    } else {
                        failure
                    }
                };
                graph.next(id, || result(id), &probed).map_err(hint)?
            }
            Some((id, _, _, again)) => graph
                .recovery(id, &result(id))
                .filter(|_| !again)
                .inspect(|_| self.books(|books| books.branches.clear()))
                .or(Some(id)),
        };
        self.books(|books| {
            books.apply(&changes);
            books.ledger.add(&Entry::Resumed { sources: host.sources(), changes }, true)?;
            books.state.live.updated_at = now();
            books.bundle.write("flow.json", &self.flow.snapshot)?;
            books.bundle.project(&books.state)?;
            books.bundle.trace("run_resumed", Subject::default(), json!({"nextNode": next}))
        })?;
        Ok(next)
    }
}
