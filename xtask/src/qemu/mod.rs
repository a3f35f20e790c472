//! Runs the daemon's kernel tests on Debian's kernels, in virtual machines with pure cgroup v2.

mod build;
mod guest;
mod initrd;
mod machine;
mod plan;

use std::path::PathBuf;
use std::time::Instant;
use std::{panic, thread};

use anyhow::{Context, Result, ensure};

use build::Programs;
use guest::{Arch, GUESTS, Guest};
use plan::Plan;

#[derive(clap::Args, Default)]
pub struct Args {
    /// Boot this kernel only
    #[arg(long, value_parser = ["6.1", "6.12"])]
    kernel: Option<String>,
    /// Emulate this processor only [default: both, or amd64 with --binary]
    #[arg(long)]
    arch: Option<Arch>,
    /// Run only this build of daemon/tests/kernel, and compile nothing. For arm64 it must be static
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Build the programs, and boot nothing
    #[arg(long, conflicts_with = "binary")]
    build_only: bool,
    /// Run only the tests whose names hold this
    #[arg(value_parser = test_name)]
    filter: Option<String>,
}

impl Args {
    fn selects(&self, guest: &Guest) -> bool {
        let arch = self.arch.or(self.binary.as_ref().map(|_| Arch::Amd64));
        let series = self.kernel.as_deref();
        arch.is_none_or(|only| only == guest.arch) && series.is_none_or(|only| only == guest.series)
    }
}

fn test_name(text: &str) -> Result<String, &'static str> {
    let fits = |c: char| c.is_ascii_alphanumeric() || "_:".contains(c);
    let name = text.chars().all(fits).then(|| text.to_owned());
    name.ok_or("a test's name has only letters, digits, `_` and `:`")
}

pub fn run(args: Args) -> Result<()> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "this task needs an x86-64 machine, since the amd64 guests run its own build of the tests"
    );
    let guests = Vec::from_iter(GUESTS.iter().filter(|guest| args.selects(guest)));
    ensure!(
        !guests.is_empty(),
        "there is no such guest, only {}",
        GUESTS.map(|guest| guest.to_string()).join(", ")
    );
    let mut built = Vec::new();
    for alike in guests.chunk_by(|one, next| one.arch == next.arch) {
        let programs = match args.binary.clone() {
            Some(tests) => Programs {
                tests,
                daemon: None,
            },
            None => build::programs(alike[0].arch)?,
        };
        built.push((alike, programs));
    }
    if args.build_only {
        return Ok(());
    }
    // Each guest keeps one core busy, so they run side by side.
    let filter = args.filter.as_deref();
    thread::scope(|scope| {
        let mut runs = Vec::new();
        for (alike, programs) in &built {
            for guest in *alike {
                runs.push((guest, scope.spawn(move || test(guest, programs, filter))));
            }
        }
        runs.into_iter().try_for_each(|(guest, run)| {
            let outcome = run
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause));
            outcome.with_context(|| format!("the kernel tests failed with {guest}"))
        })
    })
}

fn test(guest: &Guest, programs: &Programs, filter: Option<&str>) -> Result<()> {
    let plan = Plan {
        guest,
        filter,
        has_daemon: programs.daemon.is_some(),
    };
    let folder = tempfile::tempdir()?;
    let initrd = initrd::pack(folder.path(), guest.arch, programs, &plan.script())?;
    println!("Booting {guest}");
    let began = Instant::now();
    plan.judge(&machine::boot(guest, &initrd)?)?;
    println!("{guest} passed in {} s", began.elapsed().as_secs());
    Ok(())
}
