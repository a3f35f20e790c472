//! Text that is safe in a terminal, and fits it.

use std::{
    env,
    io::{self, IsTerminal},
};

pub use crate::model::text::printable;

#[derive(Clone, Copy)]
pub struct Terminal {
    pub width: usize,
    pub colour: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ink {
    Plain,
    Bold,
    Faint,
    Red,
    Green,
    Yellow,
}

impl Terminal {
    pub fn stdout() -> Self {
        let size = rustix::termios::tcgetwinsize(io::stdout());
        let columns = size.ok().map(|size| size.ws_col).filter(|&n| n > 0);
        Self {
            width: columns.map_or(80, usize::from).clamp(60, 120),
            colour: io::stdout().is_terminal()
                && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
                && env::var_os("TERM").is_none_or(|name| name != "dumb"),
        }
    }

    pub fn paint(self, ink: Ink, text: &str) -> String {
        let code = match ink {
            _ if !self.colour => return text.into(),
            Ink::Plain => return text.into(),
            Ink::Bold => 1,
            Ink::Faint => 2,
            Ink::Red => 31,
            Ink::Green => 32,
            Ink::Yellow => 33,
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }

    /// Breaks lines at spaces, but never within `backticks`, so that a command can be pasted.
    pub fn wrap(self, indent: &str, text: &str) -> Vec<String> {
        let mut quoted = false;
        let words = text.split(|c| {
            quoted ^= c == '`';
            c == ' ' && !quoted
        });
        let mut lines: Vec<String> = Vec::new();
        for word in words.filter(|word| !word.is_empty()) {
            match lines.last_mut() {
                Some(line) if line.chars().count() + word.chars().count() < self.width => {
                    line.push(' ');
                    line.push_str(word);
                }
                _ => lines.push(format!("{indent}{word}")),
            }
        }
        lines
    }
}

pub fn seconds(ms: i64) -> f64 {
    ms as f64 / 1000.0
}
