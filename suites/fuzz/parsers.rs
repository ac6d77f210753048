//! Feeds the parser that `PARSER` names. Each must refuse or keep its promise, and none may panic.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a panic is a finding")]

use std::sync::LazyLock;

use serde_json::{Value, json};
use towline_acp::catalogue::{AgentCommand, command};
use towline_acp::json::JsonBuf;
use towline_acp::wire::Frame;
use towline_model::api::FromViewer;
use towline_model::terminal::plain_text;
use towline_model::{Batch, Conversation, Cursor, Event, Meter, Step, Transcript, shown};
use towline_session::store::{Files, Import, Scope, Store};
use towline_session::{History, Home, Reader, write_private};

static PARSER: LazyLock<fn(&[u8])> = LazyLock::new(|| match &*std::env::var("PARSER").unwrap() {
    "frames" => frames,
    "journal" => journal,
    "record" => record,
    "archive" => archive,
    "command" => command_line,
    "attach" => attach,
    other => panic!("no parser is called {other}"),
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| PARSER(data));

/// As JavaScript has it, where every number is a double.
fn as_doubles(value: Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Array(items) => items.into_iter().map(as_doubles).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, value)| (key, as_doubles(value))).collect()
        }
        other => other,
    }
}

fn fold(events: impl Iterator<Item = Event>) {
    let (mut transcript, mut meter, mut told) =
        (Transcript::default(), Meter::default(), Vec::new());
    let mut conversation = Conversation::default();
    for event in events {
        if let Event::Message(frame) = &event {
            conversation.apply(frame.params().get("update"));
        }
        meter.take(&event);
        transcript.take(event, Some("turn"), &mut told);
    }
    for happening in told {
        if let Step::Tool(call) = happening.step {
            drop((shown::headline(&call), shown::details(&call)));
        }
    }
    assert!(conversation.messages().all(|message| JsonBuf::parse(message.as_str()).is_some()));
    drop((conversation.recap(), meter.total()));
}

fn frames(data: &[u8]) {
    let lines = data.split(|byte| *byte == b'\n');
    for text in lines.clone().flat_map(str::from_utf8) {
        let ours = JsonBuf::parse(text);
        if let Ok(theirs) = serde_json::from_str::<Value>(text) {
            let read: Value = serde_json::from_str(ours.as_ref().unwrap().as_str()).unwrap();
            assert_eq!(as_doubles(read), as_doubles(theirs));
        }
        let Some(ours) = ours else { continue };
        let mut indented = Vec::new();
        ours.json().write_indented(0, &mut indented);
        assert_eq!(
            JsonBuf::parse(str::from_utf8(&indented).unwrap()).unwrap().as_str(),
            ours.as_str()
        );
    }
    fold(lines.filter_map(|line| Frame::parse(line.to_vec().into())).map(Event::Message));
}

fn with_home(check: impl FnOnce(&Home, &std::path::Path)) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(".acpx");
    check(&serde_json::from_value(json!(path)).unwrap(), &path);
}

fn read_whole(store: &Store, files: &Files) {
    if let Ok(loaded) = files.load() {
        assert!(JsonBuf::parse(&loaded.record.view()).is_some());
        drop((loaded.record.conversation.entries(), loaded.record.config_options()));
    }
    if let Ok(mut history) = History::whole(files) {
        while history.read(&mut Vec::new()).unwrap_or(false) {}
    }
    for mut reader in
        [Reader::recent(files, 1), Reader::last_events(files, 3)].into_iter().flatten()
    {
        while let Ok(Some(_)) = reader.next() {}
    }
    drop((files.meter(), store.summaries(true), store.search("a", 5)));
}

/// A record, a journal, a side log and a checkpoint, with a NUL between them.
fn journal(data: &[u8]) {
    with_home(|home, path| {
        // The folder of the session `sess-1`.
        let own = format!("towline/sessions/{}", &towline_model::credential::hash("sess-1")[..24]);
        let names = [
            "sessions/sess-1.json".into(),
            "sessions/sess-1.stream.ndjson".into(),
            format!("{own}/side.ndjson"),
            format!("{own}/checkpoint.json"),
        ];
        for (name, content) in names.iter().zip(data.split(|byte| *byte == 0)) {
            write_private(&path.join(name), content).unwrap();
        }
        let store = Store::new(home);
        read_whole(&store, &store.files("sess-1"));
    });
}

fn record(data: &[u8]) {
    journal(data.split(|byte| *byte == 0).next().unwrap());
}

/// What has been imported can be read, and exported again.
fn archive(data: &[u8]) {
    with_home(|home, path| {
        let (store, archive, agent) =
            (Store::new(home), path.join("archive"), AgentCommand::line("scripted-agent"));
        write_private(&archive, data).unwrap();
        let importing =
            store.import(Import { archive: &archive, agent: &agent, name: None, cwd: None });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let Ok((head, _)) = runtime.block_on(importing) else { return };
        read_whole(&store, &store.files(&head.acpx_record_id));
        store
            .export(
                &Scope { agent: head.agent_command, cwd: head.cwd, name: head.name },
                None,
                &archive,
            )
            .unwrap();
        assert!(JsonBuf::parse(&std::fs::read_to_string(&archive).unwrap()).is_some());
    });
}

fn command_line(data: &[u8]) {
    let Ok(words) = command::split(&String::from_utf8_lossy(data)) else { return };
    // A joined line is an identity, in which control characters are JSON's escapes.
    if !words.concat().contains(|c| c < ' ') {
        assert_eq!(command::split(&command::join(&words)), Ok(words));
    }
}

/// What a viewer sends, and what a node sends for viewers.
fn attach(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Ok(FromViewer::Resize(size)) = serde_json::from_str(&text) {
        size.emulator(()).process(data);
    }
    if let Ok(cursor) = Cursor::decode(&text, "s") {
        assert_eq!(Cursor::decode(&cursor.encode("s"), "s").ok(), Some(cursor));
    }
    drop(plain_text(&text));
    let batch = Batch::of(Cursor::default(), Cursor::default(), text.into());
    fold(batch.events(Cursor::default()).map(|placed| placed.event));
}
