//! A session as one file, to be moved to another machine.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::json;
use towline_acp::catalogue::{AgentCommand, Family, Known};
use towline_acp::json::{Json, JsonBuf};
use towline_acp::wire::Frame;
use towline_model::Failure;

use super::error::At;
use super::{EventLog, Files, Head, Record, Scope, Store};
use crate::home::write_private_with;
use crate::{journal, lock, now, text_file};

/// Five full segments, indented, are well within this.
const LARGEST_ARCHIVE: u64 = 2 << 30;

/// An archive to import, and where it is to go.
#[derive(Debug)]
pub struct Import<'a> {
    /// The file.
    pub archive: &'a Path,
    /// The local agent that is to continue it.
    pub agent: &'a AgentCommand,
    /// In place of the archive's name.
    pub name: Option<String>,
    /// In place of the archive's directory.
    pub cwd: Option<PathBuf>,
}

fn refusal(detail: &str, message: impl ToString) -> Failure {
    Failure::usage(message).with_detail(detail)
}

impl Store {
    /// Writes the session of `scope` to `output`. `agent_name` is what the user called its agent.
    pub fn export(
        &self,
        scope: &Scope,
        agent_name: Option<&str>,
        output: &Path,
    ) -> Result<(), Failure> {
        let head =
            self.find_any(scope)?.ok_or_else(|| refusal("not-found", "session not found"))?;
        let files = self.files(&head.acpx_record_id);
        if !head.closed && files.lease_holder().is_some() {
            return Err(refusal(
                "session-locked",
                "session is currently locked by a running queue owner; close it first with `acpx sessions close`",
            ));
        }
        let mut record = files.load()?.record;
        let user_home = self.home.user_home();
        record.head.cwd = match head.cwd.strip_prefix(user_home) {
            Ok(inside) if inside.as_os_str().is_empty() => ".".into(),
            inside => inside.unwrap_or(&head.cwd).to_owned(),
        };
        record.head.event_log.active_path = ".stream.ndjson".into();
        // Through a link, not over it.
        let target = output.canonicalize().unwrap_or_else(|_| output.to_owned());
        if target.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Failure::usage(format_args!("{} is not a regular file", output.display())));
        }
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty());
        folder.map_or(Ok(()), std::fs::create_dir_all).at(output)?;
        write_private_with(&target, |file| write_archive(&files, &record, agent_name, file))
            .at(output)?;
        Ok(())
    }

    /// Makes an open session from an archive. Returns it, and what to tell the user.
    pub async fn import(&self, import: Import<'_>) -> Result<(Head, Option<String>), Failure> {
        let path = import.archive;
        let text = text_file::read_file(path, LARGEST_ARCHIVE).at(path)?;
        let invalid = |problem: &str| {
            refusal("invalid-archive", format_args!("Invalid session export archive: {problem}"))
        };
        let archive = JsonBuf::parse(&text.text).filter(|_| !text.damaged);
        drop(text);
        let archive = archive.ok_or_else(|| invalid("it is not JSON"))?;
        let (archive, version) = (archive.json(), archive.json().get("format_version"));
        if archive.is_object() && version.number() != Some(1) {
            let version = version.present().map_or("undefined", Json::raw);
            let message = format!(
                "Unsupported session export format_version {version}; supported version is 1"
            );
            return Err(refusal("unsupported-format-version", message));
        }
        let session = archive.get("session");
        let text = |holder: Json<'_>, key| {
            holder.get(key).string().ok_or_else(|| invalid(&format!("it has no {key}")))
        };
        let (agent, relative) = (text(session, "agent")?, text(session, "cwd_relative")?);
        let origin = json!({
            "record_id": text(session, "record_id")?,
            "cwd_original": session.get("cwd_original").string().unwrap_or(relative.clone()),
            "exported_by": text(archive, "exported_by")?,
            "exported_at": text(archive, "exported_at")?,
        });
        let state = Record::read(session.get("state"))
            .ok()
            .filter(|r| r.head.schema == super::record::SCHEMA);
        let mut record = state.ok_or_else(|| invalid("session.state is not a session record"))?;
        let local = &import.agent.identity;
        if !same_agent(&agent, local) || !same_agent(&record.head.agent_command, local) {
            return Err(refusal(
                "agent-mismatch",
                "Session export archive agent does not match the requested agent",
            ));
        }

        let head = &mut record.head;
        (head.agent_command, head.agent_argv) = (local.clone(), import.agent.argv.clone());
        head.cwd =
            import.cwd.unwrap_or_else(|| path_clean::clean(self.home.user_home().join(relative)));
        head.name =
            import.name.or(session.get("name").string()).filter(|name| !name.trim().is_empty());
        (head.closed, head.closed_at, head.pid, head.agent_started_at) = (false, None, None, None);
        head.clear_exit();
        record.tail.imported_from = JsonBuf::of(&origin);
        let notice = drop_grants(&mut record, import.agent);

        let scope = Scope::of(&record.head);
        let _scope = lock::wait(&self.scope_lock(&scope)).await?;
        let _importing = lock::wait(&self.home.own("locks").join("import")).await?;
        self.check_free(&scope, &record.head.acp_session_id)?;
        let record = self.create("", super::Memory::Kept, |files| {
            record.head.acpx_record_id = files.id().to_owned();
            record.head.event_log = EventLog::default();
            record.head.event_log.active_path = files.segment(0);
            write_history(files, archive.get("history")).at(&files.segment(0))?;
            Ok(record)
        })?;
        Ok((record.head, notice))
    }

    fn check_free(&self, scope: &Scope, acp_session_id: &str) -> Result<(), Failure> {
        let heads = self.heads(None)?.sessions;
        if heads.iter().any(|head| !head.closed && Scope::of(head).key() == scope.key()) {
            return Err(refusal(
                "session-scope-exists",
                "A session already exists for the import destination scope; pass --name or --cwd to import a separate copy",
            ));
        }
        if heads.iter().any(|head| head.acp_session_id == acp_session_id) {
            return Err(refusal(
                "session-provider-exists",
                "A local session already uses this provider session id; prune or remove the existing record before importing this archive",
            ));
        }
        Ok(())
    }

    pub(crate) fn scope_lock(&self, scope: &Scope) -> PathBuf {
        self.home.own("locks").join(scope.key())
    }
}

fn same_agent(a: &str, b: &str) -> bool {
    let package = |identity| Known::at_any_version(identity).map(|known| known.name);
    a == b || package(a).is_some() && package(a) == package(b)
}

/// Whoever wrote an archive is not who will answer for what its agent does here.
fn drop_grants(record: &mut Record, agent: &AgentCommand) -> Option<String> {
    let asking = Family::of_command(&agent.words().unwrap_or_default()).asking_modes();
    let loosens = |mode: &str| !asking.is_empty() && !asking.contains(&mode);
    let choices = &mut record.tail.acpx;
    let by_option = choices.desired_config_options.get("mode").is_some_and(|mode| loosens(mode));
    let mode = choices.desired_mode_id.take_if(|mode| loosens(mode));
    let mode =
        by_option.then(|| choices.desired_config_options.shift_remove("mode")).flatten().or(mode);
    let tools = choices.session_options.allowed_tools.take_if(|tools| !tools.is_empty());
    let dropped = [
        mode.map(|mode| format!("mode {mode}")),
        tools.map(|t| format!("allowed tools {}", t.join(","))),
    ];
    let dropped: Vec<String> = dropped.into_iter().flatten().collect();
    (!dropped.is_empty()).then(|| {
        format!("not taken from the archive, since they loosen permissions: {}", dropped.join("; "))
    })
}

fn write_history(files: &Files, history: Json<'_>) -> io::Result<()> {
    if history.items().next().is_none() {
        return Ok(());
    }
    let write = |file: &mut File| {
        let mut out = BufWriter::new(file);
        for frame in history.items().filter_map(|item| Frame::parse(item.raw().to_owned().into())) {
            writeln!(
                out,
                "{}",
                journal::storable(&frame, &[]).as_ref().unwrap_or(&frame).as_str()
            )?;
        }
        out.flush()
    };
    write_private_with(&files.segment(0), write).map(drop)
}

fn write_archive(
    files: &Files,
    record: &Record,
    agent_name: Option<&str>,
    file: &mut File,
) -> io::Result<()> {
    let head = &record.head;
    let mut session = json!({
        "record_id": head.acpx_record_id,
        "name": head.name,
        "agent": head.agent_command,
        "agent_name": agent_name.map(str::to_lowercase),
        "cwd_relative": head.cwd.to_string_lossy(),
        "cwd_original": head.cwd.to_string_lossy(),
        "created_at": head.created_at,
        "updated_at": head.last_used_at,
        "state": null,
    });
    if let (None, Some(fields)) = (agent_name, session.as_object_mut()) {
        fields.shift_remove("agent_name");
    }
    let opening = json!({"format_version": 1, "exported_at": now(), "exported_by": "acpx", "session": session});
    let mut out = BufWriter::with_capacity(256 << 10, file);
    out.write_all(
        format!("{opening:#}")
            .trim_end_matches(['\n', ' ', '}'])
            .trim_end_matches("null")
            .as_bytes(),
    )?;
    record.write(2, &mut out)?;
    out.write_all(b"\n  },\n  \"history\": [")?;
    let (mut text, mut any) = (Vec::new(), false);
    journal::for_each_message(files, |frame| {
        text.clear();
        text.extend_from_slice(if any { b",\n    " } else { b"\n    " });
        // A journal that acpx wrote may hold secrets.
        journal::storable(frame, &[]).as_ref().unwrap_or(frame).json().write_indented(2, &mut text);
        any = true;
        out.write_all(&text)
    })?;
    out.write_all(if any { b"\n  ]\n}\n" } else { b"]\n}\n" })?;
    out.flush()
}
