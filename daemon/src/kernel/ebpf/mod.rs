//! The eBPF source: exits, signals and listeners through a ring buffer.

mod adoption;
mod btf;
pub mod load;
mod maps;
mod network;
mod process_record;
mod processes;
mod record;
mod scan;
mod sockets;
mod table;
mod throttled;
mod traffic;
mod tuning;

use std::sync::{Arc, Mutex, atomic::Ordering};

use aya::maps::{MapData, RingBuf};
use tokio::io::unix::AsyncFd;

use self::{
    load::Attached,
    maps::Maps,
    processes::Processes,
    record::{Event, Record},
    scan::{Scan, Scanner},
    table::Table,
    throttled::Throttled,
};
pub use self::{load::ExitHook, traffic::Traffic, tuning::TrimHeap};
use super::{
    cgroup::{Tree, Version},
    config::Config,
    error::{Error, PROCESSES_FIX, TRAFFIC_FIX},
    lock::lock,
    scans::{Scans, Step},
};
use crate::{
    clock,
    model::{NodeInput, Time},
};

pub struct Watcher {
    ring: AsyncFd<RingBuf<MapData>>,
    maps: Arc<Maps>,
    scanner: Arc<Scanner>,
    scans: Scans<Scan>,
    table: Table,
    throttled: Throttled,
    hook: ExitHook,
    /// `None` if its probes are not attached.
    pub traffic: Option<Traffic>,
    processes: Processes,
    /// How many lost records have been reported.
    lost: u64,
}

fn attach(config: &Config, hooks: &[ExitHook]) -> Result<(Scanner, Attached), Error> {
    let tree = Tree::find(&config.cgroup_root)?;
    if tree.version != Version::V2 {
        return Err(Error::CgroupV1Only(config.cgroup_root.clone()));
    }
    let (mut ebpf, attached) = load::attach(&tree, config.ring_buffer_kib, hooks)?;
    let maps = Arc::new(Maps::take(&mut ebpf)?);
    let ebpf = Mutex::new(ebpf);
    let owes_calls = false.into();
    Ok((
        Scanner {
            tree,
            maps,
            ebpf,
            owes_calls,
        },
        attached,
    ))
}

/// Attaches the probes, runs one scan through them, and detaches them.
pub fn dry_run(config: &Config) -> Result<Attached, Error> {
    let (scanner, mut attached) = attach(config, ExitHook::LADDER)?;
    let switch_on = |()| processes::switch_on(&mut lock(&scanner.ebpf));
    attached.processes = attached.processes.and_then(switch_on);
    scanner.scan().map(|_| attached)
}

impl Watcher {
    pub fn open(config: &Config, hooks: &[ExitHook]) -> Result<Self, Error> {
        let (
            scanner,
            Attached {
                hook,
                traffic,
                processes,
            },
        ) = attach(config, hooks)?;
        let traffic = traffic.and_then(|()| Traffic::open(&mut lock(&scanner.ebpf)));
        let traffic = traffic.inspect_err(|error| {
            let (cause, fix) = (error.to_string(), TRAFFIC_FIX);
            tracing::warn!(cause, fix, "lost connections cannot be counted");
        });
        if let Err(error) = super::pidfd::check_host_pid(config) {
            let (cause, fix) = (error.to_string(), error.fix());
            tracing::warn!(cause, fix, "containers already running cannot be followed");
        }
        let ring = maps::take(&mut lock(&scanner.ebpf), "RECORDS")?;
        let processes = Processes::new(processes, &mut lock(&scanner.ebpf));
        let scanner = Arc::new(scanner);
        Ok(Self {
            ring: super::readable::register(ring)?,
            maps: scanner.maps.clone(),
            scanner: scanner.clone(),
            scans: Scans::new(move || scanner.scan()),
            table: Table::default(),
            throttled: Throttled::default(),
            hook,
            traffic: traffic.ok(),
            processes,
            lost: 0,
        })
    }

    pub fn exit_hook(&self) -> ExitHook {
        self.hook
    }

    pub fn maps(&self) -> Arc<Maps> {
        self.maps.clone()
    }

    pub fn rescan(&mut self) {
        self.scans.request();
    }

    pub fn report_processes(&mut self) -> bool {
        match self.processes.open(&self.scanner.ebpf) {
            Some(Ok(())) => {
                // Calls are read with the offsets of the probes that count connections.
                let sees_calls = self.traffic.is_some();
                self.scanner.owes_calls.store(sees_calls, Ordering::Relaxed);
                self.scans.request();
            }
            Some(Err(error)) => {
                let (cause, fix) = (error.to_string(), PROCESSES_FIX);
                tracing::warn!(cause, fix, "the processes of containers cannot be followed");
            }
            None => {}
        }
        self.processes.is_open()
    }

    pub async fn next(&mut self) -> Result<NodeInput, Error> {
        loop {
            if let Some(report) = self.table.next_report() {
                return Ok(report);
            }
            // A flood of records that report nothing must not starve the caller's other tasks.
            tokio::task::coop::consume_budget().await;
            tokio::select! {
                biased;
                step = self.scans.step() => self.take_step(step?)?,
                () = self.throttled.check_is_due() => {
                    if self.throttled.any_has_ended(|cgroup| self.maps.is_throttled(cgroup)) {
                        self.scans.request();
                    }
                }
                ready = self.ring.readable_mut() => {
                    let mut ready = ready.map_err(Error::Wait)?;
                    match read(ready.get_inner_mut())? {
                        Some(record) => self.take_record(record),
                        None => {
                            ready.clear_ready();
                            self.note_losses(self.maps.lost()?);
                        }
                    }
                }
                ready = self.processes.ready() => {
                    ready?;
                    // The runtime may not have heard yet of a record that should go first.
                    if let Some(record) = read(self.ring.get_mut())? {
                        self.take_record(record);
                    } else if let Some(report) = self.processes.next_report(&self.table) {
                        return Ok(report);
                    }
                }
            }
        }
    }

    fn take_record(&mut self, record: Record) {
        // First, or a close could be believed although the listen before it was lost.
        self.note_losses(record.lost);
        match record.event {
            Event::Created(None) => self.maps.forget(record.cgroup),
            Event::Throttled => self.throttled.insert(record.cgroup),
            Event::Signalled(_) | Event::Exited(_) => {
                if let Some((at, asked)) = self.processes.take_asked(record.cgroup) {
                    self.table.report_now(at, record.cgroup, asked);
                }
            }
            Event::Removed => self.processes.name_waiting(&self.table),
            _ => {}
        }
        if let Some(traffic) = &mut self.traffic {
            traffic.record(&record);
        }
        let at = clock::from_monotonic(record.at);
        self.table.record(at, record.cgroup, record.event);
    }

    fn note_losses(&mut self, total: u64) {
        if total > self.lost {
            self.table.lost(total - self.lost);
            self.lost = total;
            self.scans.request();
        }
    }

    fn take_step(&mut self, step: Step<Scan>) -> Result<(), Error> {
        match step {
            Step::Began => self.table.scan_began(),
            Step::Failed => self.table.scan_failed(),
            Step::Finished { began, mut found } => {
                self.catch_up(clock::now())?;
                if found.unsettled {
                    self.scans.follow_up();
                }
                // The record that said so may have been lost.
                for &cgroup in &found.throttled {
                    self.throttled.insert(cgroup);
                }
                let networks = std::mem::take(&mut found.networks);
                self.processes.name_waiting(&self.table);
                self.table.scan_finished(began, found);
                self.processes.names_are_known();
                if let Some(traffic) = &mut self.traffic {
                    traffic.scanned(self.table.containers(), &networks);
                }
            }
        }
        Ok(())
    }

    fn catch_up(&mut self, until: Time) -> Result<(), Error> {
        while let Some(record) = read(self.ring.get_mut())? {
            let is_later = clock::from_monotonic(record.at) > until;
            self.take_record(record);
            if is_later {
                return Ok(());
            }
        }
        self.note_losses(self.maps.lost()?);
        Ok(())
    }
}

fn read(ring: &mut RingBuf<MapData>) -> Result<Option<Record>, Error> {
    let bytes = ring.next();
    let record = bytes.map(|bytes| Record::parse(&bytes).ok_or(Error::Record));
    record.transpose()
}
