//! One run of one container: everything known about a container ID, from any source.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::probing::Probing;
use crate::model::{Change, ContainerId, Ending, Listener, Signal, Termination, Time};

pub const SIGHUP: u8 = 1;
pub const SIGKILL: u8 = 9;
pub const SIGTERM: u8 = 15;
/// SIGCHLD, SIGCONT and SIGSTOP, which no image stops on.
const JOB_CONTROL: [u8; 3] = [17, 18, 19];

/// Bounds the memory of a server that opens and closes ports as it goes, as FTP does.
const CLOSED_PORTS_KEPT: usize = 64;

#[derive(Debug)]
pub struct Run {
    pub id: ContainerId,
    /// When the node first showed it.
    pub seen: Option<Time>,
    /// When pod status first listed it as running.
    pub listed: Option<Time>,
    /// `None` where the node cannot see them, in which case it cannot see signals either.
    pub listeners: Option<BTreeSet<Listener>>,
    /// The node has lost track of them since.
    pub listeners_stale: bool,
    /// The ports that it listened on off loopback, and when it ceased to.
    pub closed: BTreeMap<u16, Time>,
    pub stop_signal: Option<Sent>,
    pub kill: Option<Sent>,
    /// When and how the node knows it to have ended.
    pub exit: Option<Exit>,
    /// How pod status says that it ended, and when we were told.
    pub termination: Option<(Termination, Time)>,
    /// Its exit was counted and diagnosed, or never will be.
    pub accounted: bool,
    pub probing: Probing,
}

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub at: Time,
    pub signal: Signal,
}

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub at: Time,
    pub ending: Ending,
    /// Nobody saw it happen: the container was found to be missing at `at`.
    pub inferred: bool,
}

impl Run {
    pub fn new(id: ContainerId) -> Self {
        Self {
            id,
            seen: None,
            listed: None,
            listeners: None,
            listeners_stale: false,
            closed: BTreeMap::new(),
            stop_signal: None,
            kill: None,
            exit: None,
            termination: None,
            accounted: false,
            probing: Probing::default(),
        }
    }

    pub fn apply(&mut self, at: Time, change: Change) {
        self.seen.get_or_insert(at);
        // What a dead container listened on is what it served, so its record is final.
        if self.exit.is_some_and(|exit| !exit.inferred) {
            return;
        }
        match change {
            Change::Started => {
                self.exit = None;
                self.listeners.get_or_insert_default();
            }
            Change::Listening(listeners) => self.listen(at, listeners),
            Change::ListenersUnknown => self.listeners_stale = self.is_followed(),
            Change::Signalled(signal) => self.signal(Sent { at, signal }),
            Change::Exited(ending) => {
                self.exit = Some(Exit {
                    at,
                    ending,
                    inferred: false,
                })
            }
        }
    }

    /// The node's inventory lists it.
    pub fn found(&mut self, at: Time, listeners: Option<BTreeSet<Listener>>) {
        self.seen.get_or_insert(at);
        self.exit = self.exit.filter(|exit| !exit.inferred);
        self.listeners_stale = self.is_followed();
        if let Some(listeners) = listeners {
            self.apply(at, Change::Listening(listeners));
        }
    }

    /// Takes it as ended, on evidence other than seeing it end.
    pub fn infer_exit(&mut self, at: Time) {
        self.exit.get_or_insert(Exit {
            at,
            ending: Ending::Unknown,
            inferred: true,
        });
    }

    fn listen(&mut self, at: Time, listeners: BTreeSet<Listener>) {
        self.listeners_stale = false;
        let before = self.listeners.replace(listeners).unwrap_or_default();
        let outward = before.iter().filter(|listener| !listener.loopback);
        self.closed
            .extend(outward.map(|listener| (listener.port, at)));
        for listener in self
            .listeners
            .iter()
            .flatten()
            .filter(|listener| !listener.loopback)
        {
            self.closed.remove(&listener.port);
        }
        while self.closed.len() > CLOSED_PORTS_KEPT {
            // Ephemeral ports are the high ones.
            self.closed.pop_last();
        }
    }

    /// An image may stop on any signal, and only the runtime knows which, so whatever it sends
    /// counts. SIGHUP is the exception: it asks for a reload far more often.
    fn signal(&mut self, sent: Sent) {
        let Signal {
            number,
            from_runtime,
            ..
        } = sent.signal;
        if number == SIGKILL {
            self.kill.get_or_insert(sent);
            return;
        }
        let stops = number == SIGTERM || (from_runtime && !JOB_CONTROL.contains(&number));
        // The kubelet repeats a stop that it began: the first signal of a stop is the one to keep.
        let repeats = self.stop_signal.is_some_and(|first| {
            first.signal == sent.signal && sent.at.since(first.at) < Duration::from_secs(1)
        });
        if stops && !repeats {
            self.stop_signal = Some(sent);
        }
    }

    /// The stop signal, if it was sent one.
    pub fn stopped_by(&self, pod_deleted: bool) -> Option<Sent> {
        self.stop_signal
            .filter(|sent| pod_deleted || sent.signal.number != SIGHUP)
    }

    /// Whether the node follows its listeners and signals.
    pub fn is_followed(&self) -> bool {
        self.listeners.is_some()
    }

    /// Whether it listens on `port` off loopback, or did when it ended.
    pub fn listens_on(&self, port: u16) -> bool {
        self.has_listener(Listener {
            port,
            loopback: false,
        })
    }

    pub fn has_listener(&self, listener: Listener) -> bool {
        self.listeners
            .as_ref()
            .is_some_and(|all| all.contains(&listener))
    }

    /// When it ended, by the best source.
    pub fn ended(&self) -> Option<Time> {
        let seen = self.exit.filter(|exit| !exit.inferred).map(|exit| exit.at);
        let stated = self
            .termination
            .as_ref()
            .and_then(|(termination, _)| termination.at);
        let told = self.termination.as_ref().map(|(_, told)| *told);
        seen.or(stated).or(self.exit.map(|exit| exit.at)).or(told)
    }

    /// Whether the node shows it running.
    pub fn is_alive(&self) -> bool {
        self.seen.is_some() && self.ended().is_none()
    }
}
