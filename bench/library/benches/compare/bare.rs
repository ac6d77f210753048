//! A client with no library, which only looks for a few bytes in each line.
//!
//! It drives both agents, so that their figures hold little of a client's cost. Against the peer
//! it shows what the transport allows any library.

use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use crate::workload::{Result, Script, Seen};

/// Takes text that needs no escaping, in one session.
pub(crate) async fn drive(
    reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    script: &Script,
) -> Result<(Seen, Duration)> {
    let (mut reader, mut line) = (BufReader::with_capacity(64 << 10, reader), String::new());
    let prompt = format!(r#"[{{"type":"text","text":"{}"}}]"#, script.prompt);
    let rest =
        format!(r#""method":"session/prompt","params":{{"sessionId":"s","prompt":{prompt}}}"#);
    let (mut seen, start) = (Seen::default(), Instant::now());
    for id in 0..script.turns {
        writer
            .write_all(format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},{rest}}}\n").as_bytes())
            .await?;
        loop {
            line.clear();
            reader.read_line(&mut line).await?;
            // The text is the last string of an update, and the reason that of an answer.
            let last_string = line.rsplit('"').nth(1).ok_or("the agent went away")?;
            if !line.ends_with("}}}}\n") {
                seen.turns_ended += usize::from(last_string == "end_turn");
                break;
            }
            seen.text(last_string);
        }
    }
    Ok((seen, start.elapsed()))
}
