//! Lays reports out for a terminal.

use super::{
    chart,
    report::{Note, Report},
    text::{Ink, Terminal, seconds},
    timeline::{Grace, Timeline},
    traffic,
};

const COMMAND: &str = ", run: ";

pub fn all(reports: &[Report], terminal: Terminal) -> String {
    let pods = reports.iter().map(|r| pod(r, terminal).join("\n") + "\n");
    pods.collect::<Vec<_>>().join("\n\n")
}

fn pod(report: &Report, terminal: Terminal) -> Vec<String> {
    let mut title = terminal.paint(Ink::Bold, &format!("pod/{}", report.name));
    if let Some(workload) = &report.workload {
        title += &format!(" of {workload}");
    }
    let mut lines = vec![format!("{title} in {}", report.namespace)];
    match &report.timeline {
        Some(timeline) => {
            lines.push(headline(timeline));
            lines.extend(about_grace(&timeline.grace()).lines().map(String::from));
            lines.push(String::new());
            lines.extend(chart::draw(timeline, terminal));
            if let Some(counted) = &timeline.traffic {
                lines.push(String::new());
                lines.extend(terminal.wrap("", &traffic::sentences(counted)));
            }
        }
        None if report.unreadable => {
            lines.push("Its timeline is damaged, or needs a newer exitwatch to draw.".into());
        }
        None => lines.push("No timeline: one is stored when the whole pod has stopped.".into()),
    }
    for each in &report.notes {
        lines.push(String::new());
        lines.extend(note(each, terminal));
    }
    lines
}

fn headline(timeline: &Timeline) -> String {
    let start = format!("{} {}", timeline.stop, timeline.began.strftime("%F %T UTC"));
    let exits = timeline.containers.iter().flat_map(|c| &c.exit);
    let took = exits.map(|exit| exit.at_ms.max(0)).max().map(seconds);
    match (took, timeline.grace()) {
        (Some(took), Grace::Stated(grace)) => {
            format!("{start}; took {took:.1} s of a {grace} s grace period")
        }
        (None, Grace::Stated(grace)) => format!("{start}, with a {grace} s grace period"),
        (Some(took), _) => format!("{start}; took {took:.1} s"),
        (None, _) => start,
    }
}

/// Empty where the headline has said it all.
fn about_grace(grace: &Grace) -> String {
    match *grace {
        Grace::Stated(_) => String::new(),
        Grace::Measured {
            seconds,
            pod: Some(pod),
        } if pod != seconds => {
            format!("The kubelet killed it after {seconds} s, though the pod asks for {pod} s.")
        }
        Grace::Measured { seconds, .. } => format!("The kubelet killed it after {seconds} s."),
        Grace::Unknown { pod } => format!(
            "The kubelet chose the grace period, and does not publish it.\n\
             The pod's own value is {pod} s; the kubelet may have allowed less."
        ),
        Grace::Newer { seconds, basis } => {
            format!("Its grace period is recorded as {seconds} s (basis: {basis}).")
        }
    }
}

fn note(note: &Note, terminal: Terminal) -> Vec<String> {
    let mut title = match note.warning {
        true => terminal.paint(Ink::Red, &format!("Warning {}", note.reason)),
        false => terminal.paint(Ink::Bold, &note.reason),
    };
    if let Some(container) = &note.container {
        title += &format!(" ({container})");
    }
    // A closing command gets a line to itself, so that it can be pasted.
    let command_at = note.note.find(COMMAND).map(|at| at + COMMAND.len());
    let (prose, command) = note.note.split_at(command_at.unwrap_or(note.note.len()));
    let (account, fix) = prose.split_at(prose.find("Fix: ").unwrap_or(prose.len()));
    let mut lines = vec![title];
    lines.extend(terminal.wrap("  ", account));
    lines.extend(terminal.wrap("  ", fix));
    lines.extend(command_at.map(|_| format!("    {command}")));
    lines
}
