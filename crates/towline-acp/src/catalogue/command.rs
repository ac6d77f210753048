//! Agent command lines. No shell is involved and nothing is expanded.

/// What is wrong with a command line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidCommand {
    /// A quote is never closed.
    #[error("unterminated quote")]
    UnterminatedQuote,
    /// It names no program.
    #[error("empty command")]
    Empty,
}

/// Splits at whitespace, honouring `'…'`, `"…"` and `\` (which is literal inside `'…'`).
pub fn split(line: &str) -> Result<Vec<String>, InvalidCommand> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', None | Some('"')) => {
                word.get_or_insert_default().push(characters.next().unwrap_or('\\'));
            }
            ('\'' | '"', None) => {
                word.get_or_insert_default();
                quote = Some(character);
            }
            (_, Some(open)) if character == open => quote = None,
            (_, None) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    match words.first() {
        _ if quote.is_some() => Err(InvalidCommand::UnterminatedQuote),
        Some(program) if !program.is_empty() => Ok(words),
        _ => Err(InvalidCommand::Empty),
    }
}

/// Joins words with spaces, JSON-quoting those that are not plain.
pub fn join(words: &[String]) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_@%+=:,./^~-".contains(c);
    let written = words.iter().map(|word| match !word.is_empty() && word.chars().all(plain) {
        true => word.clone(),
        false => serde_json::Value::from(word.as_str()).to_string(),
    });
    written.collect::<Vec<_>>().join(" ")
}
