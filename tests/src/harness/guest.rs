//! The second node, an emulated machine. Its clock is its own, so compare no time of its with ours.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};

use super::cluster::{self, GUEST_PORT, lock};
use super::{Manifest, daemon, wait_until};

pub const NAME: &str = "node2";
const ANSWER_WITHIN: Duration = Duration::from_secs(120);

impl Manifest {
    pub fn on_guest(self) -> Self {
        self.spec(json!({"nodeName": NAME}))
    }
}

/// Runs a line of shell in the guest. It goes to the guest's serial port, and so cannot reach this
/// machine, and it runs only under the guest's host name.
#[track_caller]
pub fn run(line: &str) -> String {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = lock(&TURN);
    let port = UnixStream::connect(GUEST_PORT);
    let mut port = port.expect("the second node: use `cargo xtask test --only production`");
    port.set_read_timeout(Some(ANSWER_WITHIN))
        .expect("a socket");
    let end = format!("ended-{:x}-with-", fastrand::u64(..));
    let guarded = format!("[ $(uname -n) = {NAME} ] && ({line}) </dev/null; echo {end}$?");
    writeln!(port, "{guarded}").expect("an open port");
    let mut output = String::new();
    for read in BufReader::new(port).lines() {
        let read = read.unwrap_or_else(|error| panic!("`{line}` gave no answer: {error}"));
        if let Some((last, status)) = read.split_once(&end) {
            assert_eq!(status, "0", "`{line}` failed: {output}{last}");
            return output + last;
        }
        output += &(read + "\n");
    }
    panic!("the guest ended during `{line}`");
}

fn node() -> Value {
    cluster::get(&format!("/api/v1/nodes/{NAME}"))
}

/// A real graceful node shutdown, after which the machine starts again.
pub struct Reboot {
    boot: Value,
}

#[track_caller]
pub fn reboot() -> Reboot {
    let boot = node()["status"]["nodeInfo"]["bootID"].take();
    run("systemctl reboot");
    Reboot { boot }
}

impl Reboot {
    #[track_caller]
    pub fn wait_until_back(self) {
        wait_until("the guest to start again", || {
            node()["status"]["nodeInfo"]["bootID"] != self.boot
        });
        daemon::wait_ready();
    }
}

/// Gives the kubelet logind's notice of a shutdown, with no shutdown to follow.
#[track_caller]
pub fn announce_shutdown() {
    run(
        "busctl emit /org/freedesktop/login1 org.freedesktop.login1.Manager PrepareForShutdown b true",
    );
}

/// A running kubelet stops every pod before it reads that a shutdown is off. A new one knows of none.
#[track_caller]
pub fn call_off_shutdown() {
    run("systemctl restart kubelet");
}
