//! A tool call: what it runs or changes, and what came of that.

use std::time::Duration;

use similar::{ChangeTag, TextDiff};
use towline_acp::ToolCall;

use crate::tool::{self, Diff};
use crate::{Approval, text};

/// After this, a diff is still right, but may not be the shortest.
const DIFF_PATIENCE: Duration = Duration::from_millis(200);
const CONTEXT_LINES: usize = 2;

/// What a line is, for whoever colours it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    /// What would be run.
    Command,
    /// Another argument.
    Argument,
    /// Output, or what surrounds a change.
    Context,
    /// It is taken out.
    Removed,
    /// It is put in.
    Added,
}

/// The command that it runs, else its title and any files that the title leaves out.
pub fn headline(call: &ToolCall) -> String {
    if let Some(command) =
        tool::command(call.input.json()).filter(|_| call.raw_kind.as_deref() == Some("execute"))
    {
        return format!("$ {command}");
    }
    let title = call.label();
    let mut files = tool::changed_files(call);
    files.retain(|path| !title.contains(path.rsplit('/').next().unwrap_or(path)));
    if files.is_empty() { title.to_owned() } else { format!("{title}: {}", files.join(", ")) }
}

/// Its diffs, or else its output, as lines.
pub fn details(call: &ToolCall) -> Vec<(Line, String)> {
    let changes: Vec<_> = tool::diffs(call).iter().flat_map(unified).collect();
    if !changes.is_empty() && call.raw_status.as_deref() != Some("failed") {
        return changes;
    }
    tool::output(call).lines().map(|line| (Line::Context, line.to_owned())).collect()
}

fn unified(Diff { path, old, new }: &Diff) -> Vec<(Line, String)> {
    let diff = TextDiff::configure().timeout(DIFF_PATIENCE).diff_lines(old, new);
    let mut lines = vec![(Line::Context, format!("@@ {path}"))];
    for (index, group) in diff.grouped_ops(CONTEXT_LINES).iter().enumerate() {
        lines.extend((index > 0).then(|| (Line::Context, "@@".to_owned())));
        for change in group.iter().flat_map(|op| diff.iter_changes(op)) {
            let (kind, sign) = match change.tag() {
                ChangeTag::Delete => (Line::Removed, '-'),
                ChangeTag::Insert => (Line::Added, '+'),
                ChangeTag::Equal => (Line::Context, ' '),
            };
            lines.push((kind, format!("{sign}{}", change.value().trim_end_matches(['\r', '\n']))));
        }
    }
    lines
}

/// All of what a question asks leave for. The title is only the agent's
/// summary, so nothing here is cut short.
pub fn question(approval: &Approval) -> Vec<(Line, String)> {
    let call = approval.question().call;
    let (input, changes) = (call.input.json(), tool::diffs(&call));
    let command = tool::command(input);
    let mut lines: Vec<(Line, String)> = Vec::new();
    for (index, line) in command.iter().flat_map(|command| command.split('\n')).enumerate() {
        lines.push((Line::Command, format!("{} {line}", if index == 0 { '$' } else { '>' })));
    }
    let told = ["command", "cmd", "program", "args", "description"];
    for (key, value) in input
        .members()
        .filter(|(key, _)| changes.is_empty() && !(command.is_some() && told.contains(key)))
    {
        let value = value.str().unwrap_or(value.raw().into());
        if !matches!(&*value, "" | "[]" | "null") {
            let rows = value.split('\n').enumerate();
            lines.extend(rows.map(|(row, line)| {
                (
                    Line::Argument,
                    if row == 0 { format!("{key}: {line}") } else { format!("  {line}") },
                )
            }));
        }
    }
    lines.extend(changes.iter().flat_map(unified));
    if lines.is_empty() {
        lines.extend(
            tool::changed_files(&call)
                .iter()
                .map(|path| (Line::Argument, text::inline(path, 4096))),
        );
    }
    let harmless = |line: String| text::harmless_line(&line.replace('\t', "    ")).into_owned();
    lines.into_iter().map(|(kind, line)| (kind, harmless(line))).collect()
}
