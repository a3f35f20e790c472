//! What a container's preStop hook is, as far as a patch may touch it.

use serde_json::{Value, json};

use super::workload::words;

const SHELLS: [&str; 4] = ["ash", "bash", "dash", "sh"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    None,
    /// It does nothing but sleep for these seconds.
    Sleep(u64),
    /// The user's own work, after a sleep of these seconds. No patch changes it.
    Own(u64),
}

impl Hook {
    pub fn of(container: &Value) -> Self {
        let hook = &container["lifecycle"]["preStop"];
        if let Some(seconds) = hook["sleep"]["seconds"].as_u64() {
            return Self::Sleep(seconds);
        }
        match words(&hook["exec"]["command"])[..] {
            _ if hook.is_null() => Self::None,
            [shell, flags, script] if is_shell(shell) && flags.ends_with('c') => {
                let script = script.trim();
                let end = script.find([';', '&', '\n']).unwrap_or(script.len());
                let (first, rest) = script.split_at(end);
                let in_background = rest.starts_with('&') && !rest.starts_with("&&");
                match sleep_of(&Vec::from_iter(first.split_whitespace())) {
                    Some(seconds) if matches!(rest, "" | ";") => Self::Sleep(seconds),
                    Some(seconds) if !in_background => Self::Own(seconds),
                    _ => Self::Own(0),
                }
            }
            ref command => sleep_of(command).map_or(Self::Own(0), Self::Sleep),
        }
    }

    pub fn seconds(self) -> u64 {
        match self {
            Self::None => 0,
            Self::Sleep(seconds) | Self::Own(seconds) => seconds,
        }
    }
}

/// A hook that sleeps, in place of one that is absent or only sleeps.
pub fn sleeping(container: &Value, seconds: u64, has_sleep_action: bool) -> Value {
    let old = words(&container["lifecycle"]["preStop"]["exec"]["command"]);
    let exec = |command: Value| json!({"exec": {"command": command}});
    let has_action = !container["lifecycle"]["preStop"]["sleep"].is_null();
    // An exec sleep keeps its form: a manifest with both forms in one hook would be refused.
    match old[..] {
        [shell, flags, _] => exec(json!([shell, flags, format!("sleep {seconds}")])),
        [program, _] => exec(json!([program, seconds.to_string()])),
        _ if has_action || has_sleep_action => json!({"sleep": {"seconds": seconds}}),
        _ => exec(json!(["sleep", seconds.to_string()])),
    }
}

pub fn is_shell(program: &str) -> bool {
    SHELLS.contains(&file_name(program))
}

fn sleep_of(command: &[&str]) -> Option<u64> {
    match command {
        [program, seconds] if file_name(program) == "sleep" => {
            seconds.strip_suffix('s').unwrap_or(seconds).parse().ok()
        }
        _ => None,
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
