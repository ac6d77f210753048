//! The line that the user is typing.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use tui_input::Input;
use tui_input::backend::crossterm::EventHandler;
use unicode_width::UnicodeWidthChar;

/// What a key asks for.
pub(super) enum Action {
    Send(String),
    Steer(String),
    Cancel,
    Detach,
}

#[derive(Default)]
pub(super) struct Editor {
    input: Input,
    sent: Vec<String>,
    /// How far back in `sent` the line is from, and the line that was being typed before.
    recalled: Option<(usize, String)>,
}

impl Editor {
    pub(super) fn is_empty(&self) -> bool {
        self.input.value().is_empty()
    }

    /// For a line that could not be sent.
    pub(super) fn restore(&mut self, text: String) {
        self.input = Input::new(text);
    }

    pub(super) fn handle(&mut self, event: &Event) -> Option<Action> {
        let (code, held) = match event {
            Event::Paste(text) => {
                return self.insert(&text.replace("\r\n", "\n").replace('\r', "\n"));
            }
            Event::Key(key @ KeyEvent { code, modifiers, .. }) if !key.is_release() => {
                (*code, *modifiers)
            }
            _ => return None,
        };
        match (code, held) {
            (KeyCode::Enter, KeyModifiers::NONE) => return self.take().map(Action::Send),
            (KeyCode::Enter, _) | (KeyCode::Char('j'), KeyModifiers::CONTROL) => {
                return self.insert("\n");
            }
            (KeyCode::Char('s'), KeyModifiers::CONTROL) => return self.take().map(Action::Steer),
            (KeyCode::Char('d'), KeyModifiers::CONTROL) if self.is_empty() => {
                return Some(Action::Detach);
            }
            (KeyCode::Char('c'), KeyModifiers::CONTROL) if !self.is_empty() => self.input.reset(),
            (KeyCode::Char('c'), KeyModifiers::CONTROL) | (KeyCode::Esc, _) => {
                return Some(Action::Cancel);
            }
            (KeyCode::Up, _) => self.recall(1),
            (KeyCode::Down, _) => self.recall(-1),
            _ => drop(self.input.handle_event(event)),
        }
        None
    }

    fn insert(&mut self, text: &str) -> Option<Action> {
        let (mut value, cursor) = (self.input.value().to_owned(), self.input.cursor());
        value.insert_str(value.char_indices().nth(cursor).map_or(value.len(), |(at, _)| at), text);
        self.input = Input::new(value).with_cursor(cursor + text.chars().count());
        None
    }

    fn take(&mut self) -> Option<String> {
        let text =
            Some(self.input.value_and_reset().trim().to_owned()).filter(|text| !text.is_empty())?;
        self.recalled = None;
        self.sent.push(text.clone());
        Some(text)
    }

    fn recall(&mut self, step: isize) {
        let (back, draft) =
            self.recalled.take().unwrap_or_else(|| (0, self.input.value().to_owned()));
        let back = back.saturating_add_signed(step).min(self.sent.len());
        self.input = Input::new(self.sent.get(self.sent.len() - back).unwrap_or(&draft).clone());
        self.recalled = (back > 0).then_some((back, draft));
    }

    /// The text in rows of at most `width`, and the cursor's row and column.
    pub(super) fn rows(&self, width: usize) -> (Vec<String>, (usize, usize)) {
        let (mut rows, mut row, mut column, mut cursor) = (Vec::new(), String::new(), 0, None);
        for (index, character) in self.input.value().chars().enumerate() {
            let shown = if character.is_control() { ' ' } else { character };
            if character != '\n' && column + shown.width().unwrap_or(0) > width {
                rows.push(std::mem::take(&mut row));
                column = 0;
            }
            cursor = cursor.or((index == self.input.cursor()).then_some((rows.len(), column)));
            if character == '\n' {
                rows.push(std::mem::take(&mut row));
                column = 0;
            } else {
                row.push(shown);
                column += shown.width().unwrap_or(0);
            }
        }
        let cursor = cursor.unwrap_or((rows.len(), column));
        rows.push(row);
        (rows, cursor)
    }
}
