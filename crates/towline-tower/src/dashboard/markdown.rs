//! An agent's Markdown as markup that does nothing: no HTML of its own, no image, no script in a link.

use maud::{Html, html};
use pulldown_cmark::{Alignment, CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub(super) fn render(text: &str) -> Html {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    // For each link or image that is open, whether it became a link.
    let mut links = Vec::new();
    let events = Parser::new_ext(text, options).map(|event| match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::HtmlBlock) => Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
        Event::Start(Tag::Link { dest_url: url, .. } | Tag::Image { dest_url: url, .. }) => {
            let linked = (url.starts_with("https://") || url.starts_with("http://"))
                && !links.contains(&true);
            links.push(linked);
            let url = html! { (&*url) }.into_string();
            Event::InlineHtml(match linked {
                true => format!(
                    r#"<a href="{url}" title="{url}" target="_blank" rel="noopener noreferrer">"#
                )
                .into(),
                false => format!(r#"<span title="{url}">"#).into(),
            })
        }
        Event::End(TagEnd::Link | TagEnd::Image) => {
            Event::InlineHtml(if links.pop() == Some(true) { "</a>" } else { "</span>" }.into())
        }
        // Alignment would be an inline style, which the pages' policy forbids.
        Event::Start(Tag::Table(columns)) => {
            Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))
        }
        // In a chat, a line end is meant.
        Event::SoftBreak => Event::HardBreak,
        event => event,
    });
    let mut markup = String::with_capacity(text.len() * 5 / 4);
    pulldown_cmark::html::push_html(&mut markup, events);
    Html::from_already_escaped(markup)
}

/// Where `text` can be cut so that each part reads as it did, and the fence that is open at its end.
pub(super) fn last_break(text: &str) -> (Option<usize>, Option<&str>) {
    let (mut found, mut fence, mut at, mut after_blank) = (None, None::<&str>, 0, false);
    for line in text.split_inclusive('\n') {
        if fence.is_none() && after_blank && !line.starts_with(char::is_whitespace) {
            found = Some(at);
        }
        let bare = line.trim();
        let marks = &bare[..bare.len() - bare.trim_start_matches(['`', '~']).len()];
        fence = match fence {
            None if marks.len() >= 3 => Some(marks),
            Some(open) if bare == marks && marks.starts_with(open) => None,
            same => same,
        };
        (at, after_blank) = (at + line.len(), bare.is_empty());
    }
    (found, fence)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_images_and_scripts_stay_text() {
        let text = "<script>a</script>\n\nb <img src=x onerror=c> ![d](https://e/f\"g) [h](javascript:i) [![j](//k)](http://l)\n\n```x\"y\nz\n```";
        assert_eq!(
            render(text).into_string().replace(r#" target="_blank" rel="noopener noreferrer""#, ""),
            "<pre><code>&lt;script&gt;a&lt;/script&gt;\n</code></pre>\n<p>b &lt;img src=x onerror=c&gt; \
             <a href=\"https://e/f&quot;g\" title=\"https://e/f&quot;g\">d</a> <span title=\"javascript:i\">h</span> \
             <a href=\"http://l\" title=\"http://l\"><span title=\"//k\">j</span></a></p>\n\
             <pre><code class=\"language-x&quot;y\">z\n</code></pre>\n"
        );
    }

    #[test]
    fn no_break_falls_in_a_fence_or_a_list_item() {
        assert_eq!(last_break("a\n\n- b\n\n  c\n````\n\n```\n\nd"), (Some(3), Some("````")));
        assert_eq!(last_break("```\n\n```\n\nd"), (Some(10), None));
    }
}
