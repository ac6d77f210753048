//! A session's happenings as lines of text.

use std::collections::HashSet;
use std::sync::Arc;

use towline_acp::ToolCall;
use towline_model::text::cut;
use towline_model::{Happening, Report, Step};

use super::{Paint, Tone, local};

const SHORT_DIFF: usize = 24;
const SHORT_OUTPUT: usize = 5;
const SHORT_LINE: usize = 400;
/// A line that never ends is ended here, so that redrawing it stays cheap.
const LONGEST_HELD: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) enum Layout {
    /// Each happening begins with its time, and text is passed on as it comes.
    Log { full: bool },
    /// Text is wrapped to this width, so a line is held until it is whole.
    Screen { width: usize },
}

pub(crate) struct Page {
    paint: Paint,
    pub(crate) layout: Layout,
    /// Calls whose changes were shown with their question.
    pub(crate) previewed: HashSet<Arc<str>>,
    flow: Option<Flow>,
    day: Option<jiff::civil::Date>,
    begun: bool,
}

/// A reply or a thought that may go on.
struct Flow {
    thought: bool,
    held: String,
    /// A line has been begun and not ended.
    in_line: bool,
    in_code: bool,
}

impl Page {
    pub(crate) fn new(paint: Paint, layout: Layout) -> Self {
        Self { paint, layout, previewed: HashSet::new(), flow: None, day: None, begun: false }
    }

    pub(crate) fn add(&mut self, happening: &Happening, out: &mut String) {
        let on_screen = matches!(self.layout, Layout::Screen { .. });
        let time = happening.time.as_deref();
        match &happening.step {
            Step::Reply(text) => self.stream(time, false, text, out),
            Step::Thought(_) if matches!(self.layout, Layout::Log { full: false }) => {}
            Step::Thought(text) => self.stream(time, true, text, out),
            Step::Prompt(text) => {
                self.end_flow(out);
                out.push_str(if self.begun { "\n" } else { "" });
                self.block(time, (Tone::Cyan, "❯"), (Tone::Bold, text), out);
            }
            Step::Steer(text) => self.block(time, (Tone::Cyan, "↳"), (Tone::Bold, text), out),
            Step::Tool(call) => self.tool(time, call, out),
            Step::Plan(items) => {
                self.block(time, (Tone::Cyan, "≡"), (Tone::Plain, "Plan"), out);
                for item in items {
                    let (tone, mark) = match &*item.status {
                        "completed" => (Tone::Dim, 'x'),
                        "in_progress" => (Tone::Plain, '>'),
                        _ => (Tone::Plain, ' '),
                    };
                    self.under(&self.paint.line(tone, &format!("[{mark}] {}", item.text)), out);
                }
            }
            // A screen shows an open question whole, and a settled one by its answer.
            Step::Asked(_) if on_screen => {}
            Step::Asked(title) => {
                self.block(time, (Tone::Yellow, "?"), (Tone::Plain, &format!("asks: {title}")), out)
            }
            Step::Answered { title, approved: true } => {
                self.block(
                    time,
                    (Tone::Green, "✓"),
                    (Tone::Dim, &format!("approved: {title}")),
                    out,
                );
            }
            Step::Answered { title, .. } => self.block(
                time,
                (Tone::Red, "✗"),
                (Tone::Dim, &format!("not approved: {title}")),
                out,
            ),
            Step::Notice(text) => self.block(time, (Tone::Yellow, "!"), (Tone::Yellow, text), out),
            Step::Ended(report) => self.ending(time, report, out),
        }
    }

    fn ending(&mut self, time: Option<&str>, report: &Report, out: &mut String) {
        self.end_flow(out);
        self.previewed.clear();
        let screen = matches!(self.layout, Layout::Screen { .. });
        match report.fault() {
            Some(fault) => {
                self.block(time, (Tone::Red, "✗"), (Tone::Red, &format!("failed: {fault}")), out)
            }
            None if report.was_cancelled() => {
                self.block(time, (Tone::Yellow, "■"), (Tone::Yellow, "cancelled"), out)
            }
            None if screen => {}
            None => self.block(time, (Tone::Green, "✓"), (Tone::Dim, "done"), out),
        }
        for doubt in report.doubts().filter(|_| report.failure.is_none()) {
            self.block(time, (Tone::Yellow, "!"), (Tone::Yellow, &doubt), out);
        }
    }

    fn tool(&mut self, time: Option<&str>, call: &ToolCall, out: &mut String) {
        let (mark, remark) = match call.raw_status.as_deref() {
            Some("completed") => (Tone::Green, ""),
            Some("failed") => (Tone::Red, " (failed)"),
            _ => (Tone::Yellow, " (not finished)"),
        };
        self.block(time, (mark, "●"), (Tone::Plain, &(super::headline(call) + remark)), out);
        let full = matches!(self.layout, Layout::Log { full: true });
        let is_read = matches!(call.raw_kind.as_deref(), Some("read" | "search"));
        if is_read && !full && remark.is_empty() {
            return;
        }
        let lines = super::details(call);
        let is_diff = lines.iter().any(|(tone, _)| *tone != Tone::Dim);
        if is_diff && self.previewed.remove(&call.id) {
            return;
        }
        let most = if full {
            usize::MAX
        } else if is_diff {
            SHORT_DIFF
        } else {
            SHORT_OUTPUT
        };
        for (tone, line) in lines.iter().take(most) {
            let line = cut(line, if full { usize::MAX } else { SHORT_LINE }).replace('\t', "    ");
            self.under(&self.paint.text(*tone, &line), out);
        }
        if lines.len() > most {
            self.under(
                &self.paint.line(Tone::Dim, &format!("… {} more lines", lines.len() - most)),
                out,
            );
        }
    }

    /// A mark, and text beside it.
    pub(crate) fn block(
        &mut self,
        time: Option<&str>,
        mark: (Tone, &str),
        text: (Tone, &str),
        out: &mut String,
    ) {
        self.end_flow(out);
        let mut lead = self.gutter(time, out) + &self.paint.line(mark.0, mark.1) + " ";
        for line in text.1.trim_end().split('\n') {
            self.write(
                &lead,
                &self.paint.text(text.0, &line.trim_end_matches('\r').replace('\t', "    ")),
                out,
            );
            lead = self.indent().into();
        }
    }

    /// A painted line that belongs to the last block.
    pub(crate) fn under(&self, line: &str, out: &mut String) {
        self.write(&format!("{}  ", self.indent()), line, out);
    }

    fn indent(&self) -> &'static str {
        if let Layout::Log { .. } = self.layout { "           " } else { "  " }
    }

    fn gutter(&mut self, time: Option<&str>, out: &mut String) -> String {
        self.begun = true;
        let Layout::Log { .. } = self.layout else { return String::new() };
        let Some(time) = time.and_then(local) else {
            return self.paint.line(Tone::Dim, "--:--:-- ");
        };
        if self.day.replace(time.date()) != Some(time.date()) {
            out.extend([
                &self.paint.line(Tone::Dim, &time.strftime("%A %F (%Z)").to_string()),
                "\n",
            ]);
        }
        self.paint.line(Tone::Dim, &time.strftime("%T ").to_string())
    }

    fn write(&self, lead: &str, painted: &str, out: &mut String) {
        let Layout::Screen { width } = self.layout else {
            return out.extend([lead, painted, "\n"]);
        };
        let hanging = " ".repeat(textwrap::core::display_width(lead));
        let options = textwrap::Options::new(width.max(hanging.len() + 8))
            .initial_indent(lead)
            .subsequent_indent(&hanging)
            .word_separator(textwrap::WordSeparator::AsciiSpace)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit);
        out.extend([&textwrap::fill(painted, options), "\n"]);
    }

    fn stream(&mut self, time: Option<&str>, thought: bool, text: &str, out: &mut String) {
        let continues = self.flow.as_ref().is_some_and(|flow| flow.thought == thought);
        let text = if continues { text } else { text.trim_start_matches(['\n', '\r']) };
        if !continues {
            self.end_flow(out);
            let gutter = self.gutter(time, out);
            let in_line = !gutter.is_empty();
            out.extend([&*gutter, if in_line { "  " } else { "" }]);
            self.flow = Some(Flow { thought, held: String::new(), in_line, in_code: false });
        }
        let Some(mut flow) = self.flow.take() else { return };
        for piece in text.split_inclusive('\n') {
            let (line, ends) = piece
                .strip_suffix('\n')
                .map_or((piece, false), |line| (line.trim_end_matches('\r'), true));
            if let Layout::Log { .. } = self.layout {
                let indent = if flow.in_line || line.is_empty() { "" } else { self.indent() };
                out.extend([
                    indent,
                    &self.paint.text(if thought { Tone::Dim } else { Tone::Plain }, line),
                    if ends { "\n" } else { "" },
                ]);
                flow.in_line = !ends;
            } else {
                flow.held.push_str(line);
                if ends || flow.held.len() > LONGEST_HELD {
                    self.write(self.indent(), &self.prose(&flow), out);
                    flow.in_code ^= is_fence(&flow.held);
                    flow.held.clear();
                }
            }
        }
        self.flow = Some(flow);
    }

    /// The held line, with the commonest of Markdown shown as style.
    fn prose(&self, flow: &Flow) -> String {
        let line = flow.held.replace('\t', "    ");
        let heading = line.starts_with('#') && line.trim_start_matches('#').starts_with(' ');
        match () {
            () if flow.thought || is_fence(&line) => self.paint.text(Tone::Dim, &line),
            () if flow.in_code => self.paint.text(Tone::Cyan, &line),
            () if heading => self.paint.text(Tone::Bold, &line),
            () if !self.paint.colour => self.paint.text(Tone::Plain, &line),
            () => paired(&line, "`")
                .flat_map(|(code, part)| {
                    let parts = paired(part, if code { "\n" } else { "**" });
                    parts.map(move |(bold, part)| {
                        (
                            if code {
                                Tone::Cyan
                            } else if bold {
                                Tone::Bold
                            } else {
                                Tone::Plain
                            },
                            part,
                        )
                    })
                })
                .map(|(tone, part)| self.paint.text(tone, part))
                .collect(),
        }
    }

    /// The line that is still being written, as it would be shown.
    pub(crate) fn unfinished(&self) -> String {
        let mut rows = String::new();
        if let Some(flow) = self.flow.as_ref().filter(|flow| !flow.held.is_empty()) {
            self.write(self.indent(), &self.prose(flow), &mut rows);
        }
        rows
    }

    pub(crate) fn end_flow(&mut self, out: &mut String) {
        out.push_str(&self.unfinished());
        out.extend(self.flow.take().filter(|flow| flow.in_line).map(|_| '\n'));
    }
}

fn is_fence(line: &str) -> bool {
    line.trim_start().starts_with("```")
}

/// The parts of `text`, each with whether it stands between a pair of `mark`s.
fn paired<'a>(text: &'a str, mark: &'a str) -> impl Iterator<Item = (bool, &'a str)> {
    let pairs = text.matches(mark).count() / 2;
    text.splitn(2 * pairs + 1, mark).enumerate().map(|(index, part)| (index % 2 == 1, part))
}
