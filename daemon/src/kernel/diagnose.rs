//! What works on this node, for `exitwatch check`.

use super::{
    cgroup::{Tree, Version},
    config::Config,
    ebpf::{self, ExitHook, load},
    error::{Error, PROCESSES_FIX, TRAFFIC_FIX},
    pidfd,
};
use crate::model::Source;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    pub subject: &'static str,
    /// What was found.
    pub outcome: Result<String, Problem>,
}

impl Diagnosis {
    /// Whether exits are seen, and pods withdrawn, just as well without it.
    pub fn is_optional(&self) -> bool {
        [CONNECTIONS, CHILDREN]
            .iter()
            .any(|extra| extra.subject == self.subject)
    }
}

/// Something that the probes see beside exits.
struct Extra {
    subject: &'static str,
    works: &'static str,
    fails: &'static str,
    fix: &'static str,
}

const CONNECTIONS: Extra = Extra {
    subject: "connections",
    works: "those that a stopping pod loses are counted",
    fails: "those that a stopping pod loses are not counted",
    fix: TRAFFIC_FIX,
};

const CHILDREN: Extra = Extra {
    subject: "children",
    works: "the processes under each main one are followed",
    fails: "the processes under each main one are not followed",
    fix: PROCESSES_FIX,
};

impl Extra {
    fn describe(&self, attached: Result<(), Error>) -> Diagnosis {
        let problem = |error| Problem {
            what: format!("{}: {error}", self.fails),
            fix: self.fix.into(),
        };
        Diagnosis {
            subject: self.subject,
            outcome: attached.map(|()| self.works.into()).map_err(problem),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub what: String,
    pub fix: String,
}

/// Checks what the best source that `config` allows needs, and then tries that source.
pub fn diagnose(config: &Config) -> Vec<Diagnosis> {
    let mut lines = vec![line("kernel", kernel(config))];
    if config.allows(Source::Ebpf) {
        let btf = load::Kernel::read().map(|_| "has every field that the probes read".into());
        let capabilities = load::check_capabilities().map(|()| "allow BPF and PERFMON".into());
        lines.extend([line("BTF", btf), line("capabilities", capabilities)]);
    }
    if config.allows(Source::Pidfd) {
        lines.push(line("cgroups", cgroups(config)));
        let processes = pidfd::check_host_pid(config).map(|()| "the node's are visible".into());
        lines.push(line("processes", processes));
    }
    let mut extras = Vec::new();
    if config.allows(Source::Ebpf) {
        let probes = ebpf::dry_run(config).map(|attached| {
            extras.push(CONNECTIONS.describe(attached.traffic));
            extras.push(CHILDREN.describe(attached.processes));
            describe_hook(attached.hook)
        });
        lines.push(line("probes", probes));
    }
    let falls_back = lines.iter().any(|line| line.outcome.is_err());
    lines.extend(extras);
    if config.allows(Source::Pidfd) && (falls_back || !config.allows(Source::Ebpf)) {
        let works = Tree::find(&config.cgroup_root).and_then(|_| pidfd::dry_run(config));
        let works = works.map(|()| "sees exits, but no exit codes, signals or listeners".into());
        lines.push(line("pidfd", works));
    }
    lines
}

fn line(subject: &'static str, outcome: Result<String, Error>) -> Diagnosis {
    let outcome = outcome.map_err(|error| Problem {
        what: error.to_string(),
        fix: error.fix().into(),
    });
    Diagnosis { subject, outcome }
}

/// Sets no least version, since vendors backport: the later lines try the features themselves.
fn kernel(config: &Config) -> Result<String, Error> {
    if config.allows(Source::Ebpf) {
        load::check_architecture()?;
    }
    let system = rustix::system::uname();
    let (release, machine) = (system.release(), system.machine());
    let (release, machine) = (release.to_string_lossy(), machine.to_string_lossy());
    Ok(format!("Linux {release} on {machine}"))
}

fn cgroups(config: &Config) -> Result<String, Error> {
    let tree = Tree::find(&config.cgroup_root)?;
    let mut running = 0;
    for container in tree.containers()? {
        running += usize::from(container.is_populated()?);
    }
    let version = match tree.version {
        Version::V1 => "v1",
        Version::V2 => "v2",
    };
    let root = tree.root.display();
    Ok(format!(
        "{version} at {root}; pod containers running: {running}"
    ))
}

fn describe_hook(hook: ExitHook) -> String {
    let when = match hook {
        ExitHook::TracepointEarly | ExitHook::Fentry => "before",
        ExitHook::TracepointLate => "only after",
    };
    let hook = hook.as_str();
    format!("attached; {hook} sees an exit {when} the process's memory is freed")
}
