//! Colours text, and fits it to the terminal.

use std::io;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use terminal_size::{Width, terminal_size_of};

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
        let columns = terminal_size_of(io::stdout()).map_or(80, |(Width(columns), _)| columns);
        Self {
            width: usize::from(columns).clamp(60, 120),
            colour: AutoStream::choice(&io::stdout()) != ColorChoice::Never,
        }
    }

    pub fn paint(self, ink: Ink, text: &str) -> String {
        let style = match ink {
            _ if !self.colour => Style::new(),
            Ink::Plain => Style::new(),
            Ink::Bold => Style::new().bold(),
            Ink::Faint => Style::new().dimmed(),
            Ink::Red => AnsiColor::Red.on_default(),
            Ink::Green => AnsiColor::Green.on_default(),
            Ink::Yellow => AnsiColor::Yellow.on_default(),
        };
        format!("{style}{text}{style:#}")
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
