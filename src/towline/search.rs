//! `search`

use towline_model::Failure;

use super::show::{self, Tone};
use super::{Context, mention, notice};

pub(super) fn run(context: &Context, text: &str, limit: usize) -> Result<u8, Failure> {
    let (found, paint) = (
        context.host.store.search(text, if limit == 0 { usize::MAX } else { limit })?,
        context.paint,
    );
    context.answer(&found.hits, || {
        let (mut out, mut session) = (String::new(), None);
        for hit in &found.hits {
            if session.replace(&hit.session) != Some(&hit.session) {
                let name =
                    hit.name.as_ref().map_or_default(|name| paint.line(Tone::Bold, name) + "  ");
                out.extend([
                    if out.is_empty() { "" } else { "\n" },
                    &name,
                    &paint.line(Tone::Dim, &hit.session),
                    "\n",
                ]);
            }
            let time = hit
                .time
                .as_deref()
                .and_then(show::local)
                .map(|time| time.strftime("%F %R").to_string());
            out.extend([
                paint.line(
                    Tone::Dim,
                    &format!("  {:16}  {:7}  ", time.as_deref().unwrap_or("-"), hit.kind),
                ),
                paint.line(Tone::Plain, &hit.text[..hit.span.start]),
                paint.line(Tone::Yellow, &hit.text[hit.span.clone()]),
                paint.line(Tone::Plain, &hit.text[hit.span.end..]) + "\n",
            ]);
        }
        out
    })?;
    mention(&found.unreadable);
    if found.more {
        notice(format_args!("there are more than {limit} matches; `--limit 0` shows all"));
    } else if found.hits.is_empty() && !context.json {
        notice("no match");
    }
    // What could not be read may hold a match.
    Ok(u8::from(!found.unreadable.is_empty()))
}
