//! The actor's commands for processes under it.

#![allow(unsafe_code, reason = "`std` has no fork and no process groups")]

use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader, Write},
    process::{Child, Stdio},
};

use crate::actor::again;

#[derive(Default)]
pub struct Parent {
    children: HashMap<String, Child>,
    pub outlives_input: bool,
}

impl Parent {
    /// `None` for a command that is not one of these.
    pub fn obey(&mut self, words: &[&str]) -> Option<String> {
        match *words {
            // Another actor, with that name, which stays when this one exits.
            ["child", name] => {
                let mut child = again("outlive-input");
                let child = child.stdin(Stdio::piped()).stdout(Stdio::piped());
                self.children.insert(name.into(), child.spawn().unwrap());
                self.reply_of(name);
                return self.obey(&["in", name, "name", name]);
            }
            ["outlive-input"] => self.outlives_input = true,
            ["in", name, ref command @ ..] => {
                let input = self.child(name).stdin.as_mut().unwrap();
                writeln!(input, "{}", command.join(" ")).unwrap();
                return Some(self.reply_of(name));
            }
            // Has it obey a command that ends it, and waits for that.
            ["end", name, ref command @ ..] => {
                self.obey(&[&["in", name], command].concat());
                self.child(name).wait().unwrap();
            }
            ["signal", name, signal] => {
                let id = self.child(name).id() as i32;
                // SAFETY: no memory is involved.
                assert_eq!(unsafe { libc::kill(id, signal.parse().unwrap()) }, 0);
            }
            ["lead-group"] => {
                // SAFETY: no memory is involved.
                assert_eq!(unsafe { libc::setpgid(0, 0) }, 0);
            }
            // Its ID as the tests see it, whose /proc it has kept.
            ["id"] => {
                return fs::read_link("/proc/self")
                    .unwrap()
                    .to_str()
                    .map(Into::into);
            }
            ["idlers", count] => (0..count.parse().unwrap()).for_each(|_: u32| fork_idler()),
            _ => return None,
        }
        Some("ok".into())
    }

    fn child(&mut self, name: &str) -> &mut Child {
        self.children.get_mut(name).unwrap()
    }

    fn reply_of(&mut self, name: &str) -> String {
        let mut reply = String::new();
        let output = self.child(name).stdout.as_mut().unwrap();
        BufReader::new(output).read_line(&mut reply).unwrap();
        reply.trim_end().into()
    }
}

/// A copy of this process, with its handlers and sockets, that does nothing.
fn fork_idler() {
    // SAFETY: the child makes only a call that is safe after a fork.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            loop {
                libc::pause();
            }
        }
    }
}
