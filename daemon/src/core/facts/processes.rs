//! What the node has shown of the processes in one container instance. Each list is bounded.

use std::collections::BTreeMap;

use crate::model::{Process, ProcessEvent, Time};

const SIGNALS_KEPT: usize = 64;
const KILLED_KEPT: usize = 16;
const CALLED_PORTS_KEPT: usize = 64;

#[derive(Debug, Default)]
pub struct Processes {
    /// As its latest stop signal found them.
    pub family: Option<Family>,
    /// The first signal that each process under the main one has had since then.
    signals: BTreeMap<u32, PassedSignal>,
    has_more_signals: bool,
    pub killed_with_main: Vec<Process>,
    pub oom_kills: Option<OomKills>,
    /// Each port in the pod that it has called, with the name of the process that did.
    pub calls: BTreeMap<u16, String>,
}

#[derive(Debug)]
pub struct Family {
    pub main: Process,
    /// Oldest first.
    pub descendants: Vec<Process>,
}

#[derive(Debug)]
pub struct PassedSignal {
    pub at: Time,
    pub number: u8,
    pub sender: String,
}

/// Whether a process under the main one was asked to stop.
#[derive(Clone, Copy)]
pub enum Asked<'a> {
    By(&'a PassedSignal),
    Never,
    Unknown,
}

#[derive(Debug)]
pub struct OomKills {
    pub first_at: Time,
    pub first_name: String,
    pub count: u64,
}

impl Processes {
    pub(super) const NONE: &Self = &Self {
        family: None,
        signals: BTreeMap::new(),
        has_more_signals: false,
        killed_with_main: Vec::new(),
        oom_kills: None,
        calls: BTreeMap::new(),
    };

    pub(super) fn apply(&mut self, at: Time, event: ProcessEvent) {
        match event {
            ProcessEvent::Asked { main, descendants } => {
                self.family = Some(Family { main, descendants });
            }
            ProcessEvent::Signalled { .. } if self.signals.len() >= SIGNALS_KEPT => {
                self.has_more_signals = true;
            }
            ProcessEvent::SignalsOmitted => self.has_more_signals = true,
            ProcessEvent::Signalled { id, signal, sender } => {
                let number = signal;
                let passed = PassedSignal { at, number, sender };
                self.signals.entry(id).or_insert(passed);
            }
            ProcessEvent::KilledWithMain(process) => {
                self.killed_with_main.push(process);
                // Those that hold a port tell the most, so they are the last to be dropped.
                let killed = &mut self.killed_with_main;
                killed.sort_by_key(|process| process.listens_on.is_empty());
                killed.truncate(KILLED_KEPT);
            }
            ProcessEvent::OomKilled { name } => {
                let first = OomKills {
                    first_at: at,
                    first_name: name,
                    count: 0,
                };
                self.oom_kills.get_or_insert(first).count += 1;
            }
            ProcessEvent::Called { port, caller } if self.calls.len() < CALLED_PORTS_KEPT => {
                self.calls.entry(port).or_insert(caller);
            }
            ProcessEvent::Called { .. } => {}
        }
    }

    pub fn asked(&self, process: &Process) -> Asked<'_> {
        match self.signals.get(&process.id) {
            Some(signal) => Asked::By(signal),
            None if self.has_more_signals || self.family.is_none() => Asked::Unknown,
            None => Asked::Never,
        }
    }
}
