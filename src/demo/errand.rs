/// What the demo can be asked to do.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Errand {
    List,
    Read(String),
    Search(String),
    Write { file: String, text: String },
    Count(u32),
    Recall,
}

pub(super) const COMMANDS: [(&str, &str); 6] = [
    ("list", "List this directory"),
    ("read", "Show the start of a file: read FILE"),
    ("search", "Find text in the files here: search TEXT"),
    ("write", "Write a file, after asking: write FILE TEXT"),
    ("count", "Count slowly, to try cancelling: count N"),
    ("recall", "Repeat what you said earlier in this session"),
];

const FILLERS: [&str; 10] =
    ["a", "the", "me", "for", "file", "new", "named", "called", "to", "please"];

impl Errand {
    /// Goes by the first word that names an errand.
    pub(super) fn read(prompt: &str) -> Self {
        let words: Vec<&str> = prompt.split_whitespace().collect();
        (0..words.len())
            .find_map(|at| Self::named(words[at], &words[at + 1..]))
            .unwrap_or(Self::List)
    }

    fn named(verb: &str, rest: &[&str]) -> Option<Self> {
        let is_filler = |word: &&&str| FILLERS.contains(&word.to_lowercase().as_str());
        let rest =
            &rest[rest.iter().take_while(is_filler).count().min(rest.len().saturating_sub(1))..];
        let file = rest.iter().position(|word| bare(word).contains(['.', '/']));
        Some(match verb.trim_matches(|c: char| !c.is_alphabetic()).to_lowercase().as_str() {
            "list" | "ls" => Self::List,
            "read" | "cat" | "open" => Self::Read(bare(rest.get(file.unwrap_or(0))?).to_owned()),
            "show" => Self::Read(bare(rest[file?]).to_owned()),
            "search" | "find" | "grep" => {
                Self::Search(bare(&rest.join(" ")).to_owned()).only_if(!rest.is_empty())?
            }
            "write" | "create" | "save" => Self::write(rest, file),
            "count" | "wait" | "sleep" => {
                Self::Count(rest.iter().find_map(|word| bare(word).parse().ok()).unwrap_or(50))
            }
            "recall" | "remember" | "history" | "earlier" => Self::Recall,
            _ => return None,
        })
    }

    fn only_if(self, condition: bool) -> Option<Self> {
        condition.then_some(self)
    }

    /// Takes `FILE TEXT`, `FILE saying TEXT` and `TEXT to FILE`.
    fn write(words: &[&str], file: Option<usize>) -> Self {
        let text = match file.map(|at| (&words[..at], &words[at + 1..])) {
            Some(([before @ .., "to" | "in" | "into"], [])) => before,
            Some((_, ["with" | "saying" | "containing", after @ ..] | after)) => after,
            None => &[],
        };
        let text = if text.is_empty() {
            "Written by the Towline demo agent.".into()
        } else {
            text.join(" ")
        };
        Self::Write {
            file: file.map_or("demo-note.txt", |at| bare(words[at])).to_owned(),
            text: text + "\n",
        }
    }
}

/// Without the quotes and the end of the sentence.
fn bare(word: &str) -> &str {
    word.trim_end_matches(['?', '!', ',', '.', ':']).trim_matches(['"', '\'', '`'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn understands_plain_requests() {
        let write = |file: &str, text: &str| Errand::Write { file: file.into(), text: text.into() };
        for (prompt, errand) in [
            ("what is here?", Errand::List),
            ("read", Errand::List),
            ("Please read the file README.md.", Errand::Read("README.md".into())),
            ("/search for \"two words\"", Errand::Search("two words".into())),
            ("write a.txt hello there", write("a.txt", "hello there\n")),
            ("write hello to notes/a.txt", write("notes/a.txt", "hello\n")),
            ("create a file named a.txt saying hi", write("a.txt", "hi\n")),
            ("count to 7", Errand::Count(7)),
            ("what did I say earlier?", Errand::Recall),
        ] {
            assert_eq!(Errand::read(prompt), errand, "{prompt}");
        }
    }
}
