//! Questions to the person at the terminal.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use towline_acp::wire::Outbox;
use towline_acp::{Answer, Permissions, Question};

use super::context::Context;
use crate::consent::{has_terminal, read_yes};
use crate::console::{eprint, harmless_line};

/// Asks one question at a time.
pub(super) struct Person {
    stdout: Outbox,
    /// A read cannot be withdrawn, so one left by a question that lapsed serves the next.
    reading: Mutex<Option<JoinHandle<bool>>>,
}

impl Person {
    /// `None` if there is no terminal to ask on.
    pub(super) fn at_terminal(context: &Context, stdout: &Outbox) -> Option<Arc<Self>> {
        let person = || Arc::new(Self { stdout: stdout.clone(), reading: Mutex::new(None) });
        (has_terminal() && !context.reporter.strict).then(person)
    }

    /// The same, for the questions that an owner passes on.
    pub(super) fn for_session(
        context: &Context,
        stdout: &Outbox,
    ) -> Option<towline_session::Person> {
        let person = Self::at_terminal(context, stdout)?;
        Some(Arc::new(move |question| {
            let person = Arc::clone(&person);
            Box::pin(async move { person.ask(&question).await })
        }))
    }

    pub(super) async fn ask(&self, question: &Question) -> Answer {
        let mut reading = self.reading.lock().await;
        let _ = self.stdout.flushed().await;
        // What was typed before the question is no answer to it.
        reading.take_if(|earlier| earlier.is_finished());
        towline_process::discard_typed_input();
        eprint(&wording(question));
        let yes = reading.get_or_insert_with(|| tokio::task::spawn_blocking(read_yes)).await;
        *reading = None;
        if yes.unwrap_or(false) { Answer::Approve } else { Answer::Refuse }
    }
}

fn wording(question: &Question) -> String {
    let (title, kind) = (question.call.label(), question.kind());
    let input = question.call.input.json();
    // The title is the agent's summary. What would really run is shown beside it.
    let details = ["command", "cmd", "env", "cwd"].into_iter().filter_map(|key| {
        let value = input.get(key).present()?;
        let value = value.str().unwrap_or(value.raw().into());
        (!title.contains(&*value) && value != "[]")
            .then(|| format!("[acpx] notice: {key}: {}\n", harmless_line(&value)))
    });
    let (details, title, kind) =
        (details.collect::<String>(), harmless_line(title), harmless_line(kind));
    format!("\n{details}[permission] Allow {title} [{kind}]? (y/N) ")
}

/// The context's permissions, with `person` to answer what they leave open.
pub(super) fn permissions(context: &Context, person: Option<Arc<Person>>) -> Permissions {
    let permissions = Permissions::new(context.mode).rules(context.rules.clone());
    match person {
        Some(person) => permissions.ask(move |question| {
            let person = Arc::clone(&person);
            async move { person.ask(&question).await }
        }),
        None if context.fails_without_person() => {
            permissions.ask(|_| async { Answer::Unavailable })
        }
        None => permissions,
    }
}
