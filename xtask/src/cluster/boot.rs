//! The node's process 1. When it ends, the kernel ends every other process of the node.

use std::fs::{self, File};
use std::process::{self, Child, Command, Stdio};
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{WaitOptions, wait};

use super::{NAME, Options, Tools, components, credentials, sandbox, state};
use crate::image;
use crate::shell::CommandExt;

pub fn run(options: &Options) -> Result<()> {
    ensure!(process::id() == 1, "use `cargo xtask cluster up`");
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(0);
    });
    let tools = Tools::fetch(options)?;
    sandbox::prepare()?;
    env::set_current_dir(sandbox::HOME)?;
    credentials::create()?;

    let mut running = Running::default();
    running.start(components::etcd())?;
    running.start(components::containerd(&tools.cni_plugins())?)?;
    running.start(components::api_server(options)?)?;
    running.wait_until("get --raw /readyz", |_| true)?;
    let pause = image::pause()?;
    Command::new("ctr").args(image::IMPORT).arg(pause).read()?;
    running.start(components::kubelet(options)?)?;
    running.start(components::controller_manager())?;
    running.start(components::scheduler())?;
    running.start(components::proxy(options))?;
    running.wait_until("get configmap kube-root-ca.crt", |_| true)?;
    running.wait_until("get serviceaccount default", |_| true)?;
    // The node bears a taint until it is Ready.
    let taints = format!("get node {NAME} -o jsonpath={{.spec.taints}}");
    running.wait_until(&taints, str::is_empty)?;

    let draft = state::path("ready.new");
    fs::write(&draft, options.flags().join(" "))?;
    fs::rename(draft, state::path(state::READY))?;
    // Tests may stop a component on purpose, so from here on the node outlives any of them.
    while wait(WaitOptions::empty()).is_ok() {}
    bail!("every component has stopped")
}

#[derive(Default)]
struct Running(Vec<(String, Child)>);

impl Running {
    fn start(&mut self, mut command: Command) -> Result<()> {
        let name = command.get_program().to_string_lossy().into_owned();
        let log = File::create(state::log(&name))?;
        let child = command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        self.0.push((name, child));
        Ok(())
    }

    /// Waits until kubectl succeeds with these arguments, and prints what `accept` wants.
    fn wait_until(&mut self, args: &str, accept: fn(&str) -> bool) -> Result<()> {
        state::wait_for(&format!("`kubectl {args}`"), || {
            for (name, child) in &mut self.0 {
                if let Some(status) = child.try_wait()? {
                    bail!("{}\n{name} stopped ({status})", state::log_tail(name));
                }
            }
            let output = Command::new("kubectl")
                .args(["--kubeconfig=admin.conf", "--cache-dir=kubectl-cache"])
                .args(args.split(' '))
                .read();
            Ok(output.ok().filter(|text| accept(text)).map(drop))
        })
    }
}
