//! Draws a timeline: a row for the pod and one a container, then each mark with its exact time.

use super::{
    text::{Ink, Terminal, seconds},
    timeline::{
        Container, Exit, Timeline, Traffic,
        Word::{Known, Newer},
    },
    traffic,
};
use crate::model::{Cause, Stop};

const MAX_NAME_CHARS: usize = 24;
/// Room to the right of the bars, for the role and the exit code.
const OUTCOME_CHARS: usize = 20;

struct Row {
    name: String,
    /// What the row shows before its first mark.
    lead: char,
    /// In the order that they happened.
    marks: Vec<Mark>,
    outcome: String,
}

struct Mark {
    at_ms: i64,
    symbol: char,
    /// What the row shows from here on; `None` leaves it as it was.
    then: Option<char>,
    ink: Ink,
    meaning: String,
}

/// Maps times to columns: from the stop's start to the deadline, or to the last mark if later.
struct Axis {
    /// `None` if the end of the grace period is not known.
    deadline_ms: Option<i64>,
    end_ms: i64,
    columns: usize,
}

pub fn draw(timeline: &Timeline, terminal: Terminal) -> Vec<String> {
    let containers = timeline.containers.iter().map(container_row);
    let traffic = timeline.traffic.iter().map(traffic_row);
    let rows: Vec<_> = [pod_row(timeline)]
        .into_iter()
        .chain(traffic)
        .chain(containers)
        .collect();
    let names = rows.iter().map(|row| row.name.chars().count());
    let indent = names.max().unwrap_or(0);
    let mut marks: Vec<_> = rows
        .iter()
        .flat_map(|row| row.marks.iter().map(move |mark| (&row.name, mark)))
        .collect();
    marks.sort_by_key(|(_, mark)| mark.at_ms);

    let in_ms = |seconds: u64| i64::try_from(seconds.saturating_mul(1000)).unwrap_or(i64::MAX);
    let deadline_ms = timeline.grace().deadline().map(in_ms);
    let last_ms = marks.last().map_or(0, |(_, mark)| mark.at_ms);
    let axis = Axis {
        deadline_ms,
        end_ms: last_ms.max(deadline_ms.unwrap_or(0)).max(1),
        columns: terminal.width.saturating_sub(indent + OUTCOME_CHARS + 4),
    };

    let faint = |text: &str| terminal.paint(Ink::Faint, text);
    let mut lines = vec![format!("  {:indent$}  {}", "", faint(&axis.labels()))];
    for row in &rows {
        let line = format!(
            "  {:indent$}  {}  {}",
            row.name,
            axis.bar(row, terminal),
            row.outcome
        );
        lines.push(line.trim_end().into());
    }
    let mut legend = "- running   ~ preStop hook   = stopping".to_owned();
    if deadline_ms.is_some() {
        legend += "   | end of the grace period";
    }
    lines.push(format!("  {}", faint(&legend)));
    if timeline
        .traffic
        .as_ref()
        .is_some_and(|traffic| traffic.counts.is_some())
    {
        lines.push(format!(
            "  {}",
            faint("> connections arrive   x they are refused")
        ));
    }
    lines.push(String::new());
    lines.extend(marks.into_iter().map(|(name, mark)| {
        let symbol = terminal.paint(mark.ink, &mark.symbol.to_string());
        let (at, meaning) = (seconds(mark.at_ms), &mark.meaning);
        format!("  {at:>+8.3} s  {symbol}  {name:indent$}  {meaning}")
    }));
    lines
}

impl Axis {
    fn column(&self, at_ms: i64) -> usize {
        let share = at_ms.clamp(0, self.end_ms) as f64 / self.end_ms as f64;
        (share * self.columns.saturating_sub(1) as f64).round() as usize
    }

    /// The start, and the deadline with its last character over the deadline's column.
    fn labels(&self) -> String {
        let Some(deadline_ms) = self.deadline_ms else {
            let end = format!("{:.1} s", seconds(self.end_ms));
            return format!("0 s {end:>0$}", self.columns.saturating_sub(4));
        };
        let grace = format!("{} s", deadline_ms / 1000);
        let room = (self.column(deadline_ms) + 1).saturating_sub(3);
        let mut line = match room > grace.len() {
            true => format!("0 s{grace:>room$}"),
            false => "0 s".into(),
        };
        let end = format!("{:.0} s", seconds(self.end_ms));
        let room = self.columns.saturating_sub(line.len());
        if room > end.len() {
            line += &format!("{end:>room$}");
        }
        line
    }

    fn bar(&self, row: &Row, terminal: Terminal) -> String {
        // Marks that share a column move aside, in order, so that none is hidden.
        let mut places: Vec<usize> = Vec::new();
        for (index, mark) in row.marks.iter().enumerate() {
            let earliest = places.last().map_or(0, |place| place + 1);
            let latest = self.columns.saturating_sub(row.marks.len() - index);
            places.push(self.column(mark.at_ms).max(earliest).min(latest));
        }
        let mut marks = places.into_iter().zip(&row.marks).peekable();
        let deadline = self.deadline_ms.map(|at_ms| self.column(at_ms));
        let mut fill = row.lead;
        let cell = |column| match marks.next_if(|(place, _)| *place == column) {
            Some((_, mark)) => {
                fill = mark.then.unwrap_or(fill);
                terminal.paint(mark.ink, &mark.symbol.to_string())
            }
            None if Some(column) == deadline => terminal.paint(Ink::Faint, "|"),
            None => fill.to_string(),
        };
        (0..self.columns).map(cell).collect()
    }
}

fn mark(at_ms: i64, symbol: char, ink: Ink, meaning: impl Into<String>) -> Mark {
    Mark {
        at_ms,
        symbol,
        then: None,
        ink,
        meaning: meaning.into(),
    }
}

fn pod_row(timeline: &Timeline) -> Row {
    let (symbol, meaning) = match &timeline.stop {
        Known(Stop::Deleted) => ('D', "deleted"),
        Known(Stop::Stopped) => ('S', "stopped by the kubelet, without being deleted"),
        Known(Stop::Finished) => ('F', "its main containers finished"),
        Newer(word) => ('?', word.as_str()),
    };
    let mut marks = vec![mark(0, symbol, Ink::Bold, meaning)];
    marks.extend(timeline.withdrawal.iter().map(|withdrawal| {
        let what = match withdrawal.applied {
            true => "withdrawn from its Services",
            false => "would have been withdrawn",
        };
        let meaning = format!("{what} (trigger: {})", withdrawal.trigger);
        mark(withdrawal.at_ms, 'W', Ink::Green, meaning)
    }));
    marks.sort_by_key(|mark| mark.at_ms);
    Row {
        // No container can have this name.
        name: "(pod)".into(),
        lead: ' ',
        marks,
        outcome: String::new(),
    }
}

fn traffic_row(traffic: &Traffic) -> Row {
    let mut marks = Vec::new();
    if let Some(counts) = &traffic.counts {
        let refused_from = counts.port_closed_ms.filter(|_| counts.refused > 0);
        marks.extend(refused_from.map(|at_ms| Mark {
            then: Some('x'),
            ..mark(
                at_ms,
                'x',
                Ink::Red,
                "new connections are refused from here on",
            )
        }));
        let last = match counts.tail_complete {
            true => "the last new connection",
            false => "the last new connection that was seen",
        };
        marks.extend(counts.tail_ms.map(|at_ms| Mark {
            then: Some(' '),
            ..mark(at_ms, 'N', Ink::Plain, last)
        }));
        let kept_alive = "the last request on a kept-alive connection";
        marks.extend(
            counts
                .last_request_ms
                .map(|at_ms| mark(at_ms, 'R', Ink::Plain, kept_alive)),
        );
        marks.sort_by_key(|mark| mark.at_ms);
    }
    let has_arrivals = traffic
        .counts
        .as_ref()
        .is_some_and(|counts| counts.tail_ms.is_some());
    Row {
        name: "(traffic)".into(),
        lead: if has_arrivals { '>' } else { ' ' },
        marks,
        outcome: traffic::outcome(traffic),
    }
}

fn container_row(container: &Container) -> Row {
    let mut marks = Vec::new();
    marks.extend(container.signal.iter().map(|signal| Mark {
        then: Some(if signal.ignored { '-' } else { '=' }),
        ..match (signal.ignored, &signal.name) {
            (true, name) => mark(signal.at_ms, '!', Ink::Red, format!("sent {name}: ignored")),
            (false, name) => mark(signal.at_ms, 'T', Ink::Yellow, format!("sent {name}")),
        }
    }));
    let closed = container.listener_closed_ms.iter();
    marks.extend(closed.map(|&at_ms| mark(at_ms, 'L', Ink::Plain, "closed its listener")));
    marks.sort_by_key(|mark| mark.at_ms);
    marks.extend(container.exit.iter().map(exit_mark));

    let role = &container.role;
    let mut name: String = container.name.chars().take(MAX_NAME_CHARS).collect();
    if name != container.name {
        // Generated names, such as csql-NAMESPACE-NAME, differ at their ends.
        let cut = container.name.chars().count() - MAX_NAME_CHARS + 2;
        name = ".."
            .chars()
            .chain(container.name.chars().skip(cut))
            .collect();
    }
    Row {
        name,
        lead: if container.hook { '~' } else { '-' },
        marks,
        outcome: match container.exit.as_ref().map(|exit| exit.code) {
            Some(Some(code)) => format!("{role}, exit {code}"),
            Some(None) => format!("{role}, exited"),
            None => role.to_string(),
        },
    }
}

fn exit_mark(exit: &Exit) -> Mark {
    let (symbol, ink, how) = match &exit.cause {
        Known(Cause::Completed) => ('X', Ink::Green, "exited"),
        Known(Cause::Sigterm) => ('X', Ink::Green, "ended on its stop signal"),
        Known(Cause::Error) => ('X', Ink::Red, "failed"),
        Known(Cause::Signal) => ('K', Ink::Red, "killed by a signal"),
        Known(Cause::Oom) => ('K', Ink::Red, "killed for lack of memory"),
        Known(Cause::Deadline) => ('K', Ink::Red, "killed at the deadline"),
        Known(Cause::Unknown) => ('X', Ink::Plain, "ended, for an unknown cause"),
        Newer(word) => ('X', Ink::Plain, &*format!("ended, with the cause {word}")),
    };
    let meaning = match exit.code {
        Some(code) => format!("{how} (exit code {code})"),
        None => how.into(),
    };
    Mark {
        then: Some(' '),
        ..mark(exit.at_ms, symbol, ink, meaning)
    }
}
