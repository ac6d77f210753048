//! Doing an errand: a plan, a tool call that asks first, and a reply.

use std::fmt::Write as _;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_std::fs::Dir;
use serde_json::json;
use towline_acp::agent::{Result, Session};
use towline_acp::schema::{
    Diff, PlanEntry, PlanEntryPriority, PlanEntryStatus, ToolCall, ToolCallLocation,
    ToolCallStatus, ToolCallUpdateFields, ToolKind,
};

use super::errand::Errand;
use super::history::Conversation;
use towline_model::text::inline;

const INTRODUCTION: &str = "I am Towline's demo agent. I have no model, and only follow keywords.";
const SUGGESTIONS: &str = "Try `read FILE`, `search TEXT` or `write FILE TEXT`. For a real agent, put claude, codex, gemini or opencode in place of demo.";
const MOST_LINES: usize = 20;
const LARGEST_FILE: u64 = 1 << 20;
const MOST_FILES: usize = 20_000;

/// What a tool found, and what to say about it.
struct Found {
    output: String,
    reply: String,
}

/// Returns all that it said.
pub(super) async fn run(
    errand: &Errand,
    conversation: &Conversation,
    session: &Session,
) -> Result<String> {
    let cwd = &conversation.cwd;
    let first = conversation.exchanges.is_empty();
    let mut said = if first { format!("{INTRODUCTION}\n") } else { String::new() };
    if first {
        session.text(&said).await?;
    }
    let call = |title: String, kind, place: &str| {
        let id = format!("call-{}", conversation.exchanges.len() + 1);
        ToolCall::new(id, title)
            .kind(kind)
            .locations(vec![ToolCallLocation::new(place_in(cwd, place))])
    };
    let mut reply = match errand {
        Errand::List => {
            use_tool(session, call("List this directory".into(), ToolKind::Read, ""), async {
                list(cwd)
            })
            .await?
        }
        Errand::Read(file) => {
            use_tool(
                session,
                call(format!("Read {file}"), ToolKind::Read, file),
                read(session, cwd, file),
            )
            .await?
        }
        Errand::Search(text) => {
            let call = call(format!("Search for {text}"), ToolKind::Search, "")
                .raw_input(json!({"query": text}));
            let (cwd, text, watching) = (cwd.clone(), text.clone(), session.clone());
            let searching = async {
                Ok(tokio::task::spawn_blocking(move || search(&cwd, &text, &watching)).await?)
            };
            use_tool(session, call, searching).await?
        }
        Errand::Write { file, text } => {
            let diff = Diff::new(place_in(cwd, file), text).old_text(read_here(cwd, file).ok());
            let call =
                call(format!("Write {file}"), ToolKind::Edit, file).content(vec![diff.into()]);
            use_tool(session, call, write(session, cwd, file, text)).await?
        }
        Errand::Count(last) => return Ok(said + &count(session, *last).await?),
        Errand::Recall if first => "You have said nothing before this.".to_owned(),
        Errand::Recall => {
            let prompts = conversation
                .exchanges
                .iter()
                .map(|earlier| format!("\n- {}", inline(&earlier.prompt, 200)));
            format!("Earlier you said:{}", prompts.collect::<String>())
        }
    };
    reply.push('\n');
    if first && *errand == Errand::List {
        let _ = writeln!(reply, "{SUGGESTIONS}");
    }
    session.text(&reply).await?;
    said.push_str(&reply);
    Ok(said)
}

fn place_in(cwd: &Path, file: &str) -> PathBuf {
    path_clean::clean(cwd.join(file))
}

async fn use_tool(
    session: &Session,
    call: ToolCall,
    work: impl Future<Output = io::Result<Found>>,
) -> Result<String> {
    let (id, title, is_edit) =
        (call.tool_call_id.clone(), call.title.clone(), call.kind == ToolKind::Edit);
    let plan = |status| vec![PlanEntry::new(&title, PlanEntryPriority::Medium, status)];
    session.plan(plan(PlanEntryStatus::InProgress)).await?;
    session.tool_call(call.clone()).await?;
    let result = match session.ask(call).await? {
        true => work.await.map_err(|error| format!("That failed: {error}")),
        false => Err("I was not given permission, so I did nothing.".to_owned()),
    };
    let ended = |status| ToolCallUpdateFields::new().status(status);
    match result {
        Ok(Found { output, reply }) => {
            let content = (!is_edit).then(|| vec![output.into()]);
            session.update_tool_call(id, ended(ToolCallStatus::Completed).content(content)).await?;
            session.plan(plan(PlanEntryStatus::Completed)).await?;
            Ok(reply)
        }
        Err(reply) => {
            session.update_tool_call(id, ended(ToolCallStatus::Failed)).await?;
            Ok(reply)
        }
    }
}

fn first_lines<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.take(MOST_LINES).collect::<Vec<_>>().join("\n")
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn list(cwd: &Path) -> io::Result<Found> {
    let mut names = Vec::new();
    for entry in cwd.read_dir()? {
        let entry = entry?;
        let slash = if entry.path().is_dir() { "/" } else { "" };
        names.push(format!("{}{slash}", entry.file_name().display()));
    }
    names.sort_by_key(|name| (name.starts_with('.'), name.to_lowercase()));
    let folders = names.iter().filter(|name| name.ends_with('/')).count();
    let output = first_lines(names.iter().map(String::as_str));
    let amounts =
        format!("{} and {}", counted(names.len() - folders, "file"), counted(folders, "folder"));
    let reply = match names.len() {
        0 => format!("{} is empty.", cwd.display()),
        1..=MOST_LINES => {
            format!("{} holds {amounts}: {}", cwd.display(), output.replace('\n', ", "))
        }
        _ => format!("{} holds {amounts}: {}, ...", cwd.display(), output.replace('\n', ", ")),
    };
    Ok(Found { output, reply })
}

/// A handle that no path can lead out of, and `file` relative to it.
fn confined<'a>(cwd: &Path, file: &'a str) -> io::Result<(Dir, &'a Path)> {
    let relative = Path::new(file).strip_prefix(cwd).unwrap_or(Path::new(file));
    let directory = Dir::open_ambient_dir(cwd, cap_std::ambient_authority())?;
    if directory.metadata(relative).is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("not a regular file"));
    }
    Ok((directory, relative))
}

fn read_here(cwd: &Path, file: &str) -> io::Result<String> {
    let (directory, relative) = confined(cwd, file)?;
    Ok(towline_session::text_file::read(directory.open(relative)?, LARGEST_FILE)?.text)
}

async fn read(session: &Session, cwd: &Path, file: &str) -> io::Result<Found> {
    let text = match session.client_capabilities().fs.read_text_file {
        true => session.read_file(place_in(cwd, file)).await.map_err(io::Error::other)?,
        false => read_here(cwd, file)?,
    };
    let output = first_lines(text.lines());
    let reply =
        format!("{file} has {}. It begins:\n{output}", counted(text.lines().count(), "line"));
    Ok(Found { output, reply })
}

async fn write(session: &Session, cwd: &Path, file: &str, text: &str) -> io::Result<Found> {
    if session.client_capabilities().fs.write_text_file {
        session.write_file(place_in(cwd, file), text).await.map_err(io::Error::other)?;
    } else {
        let (directory, relative) = confined(cwd, file)?;
        directory.create_dir_all(relative.parent().unwrap_or(relative))?;
        directory.write(relative, text)?;
    }
    Ok(Found { output: String::new(), reply: format!("I wrote {file}.") })
}

fn search(cwd: &Path, wanted: &str, session: &Session) -> Found {
    let walk = ignore::WalkBuilder::new(cwd).sort_by_file_name(Ord::cmp).build().flatten();
    let files = walk.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    let (lowered, mut hits, mut searched) = (wanted.to_lowercase(), Vec::new(), 0);
    for file in files.take(MOST_FILES).take_while(|_| !session.is_cancelled()) {
        let mut text = String::new();
        let read = std::fs::File::open(file.path())
            .and_then(|f| f.take(LARGEST_FILE).read_to_string(&mut text));
        searched += usize::from(read.is_ok());
        let name = file.path().strip_prefix(cwd).unwrap_or(file.path()).display();
        let lines =
            (1..).zip(text.lines()).filter(|(_, line)| line.to_lowercase().contains(&lowered));
        hits.extend(
            lines
                .take(MOST_LINES)
                .map(|(number, line)| format!("{name}:{number}: {}", inline(line, 100))),
        );
        if hits.len() >= MOST_LINES {
            break;
        }
    }
    let output = first_lines(hits.iter().map(String::as_str));
    let reply = match hits.len() {
        0 => format!("I found no \"{wanted}\" in {}.", counted(searched, "text file")),
        MOST_LINES.. => format!("The first lines with \"{wanted}\":\n{output}"),
        _ => format!("The lines with \"{wanted}\":\n{output}"),
    };
    Found { output, reply }
}

async fn count(session: &Session, last: u32) -> Result<String> {
    let mut said = String::new();
    for number in 1..=last {
        let word = format!("{number}{}", if number == last { "\n" } else { " " });
        session.text(&word).await?;
        said.push_str(&word);
        if tokio::time::timeout(Duration::from_millis(200), session.cancelled()).await.is_ok() {
            break;
        }
    }
    Ok(said)
}
