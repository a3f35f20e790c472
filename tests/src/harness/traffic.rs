//! A steady client of a Service, through its ClusterIP.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use super::attempts::Attempts;
use super::clients::{Client, paced};
use super::cluster::block_on;
use super::connection::Patience;
use super::{Namespace, Pod, http, wait_until};

/// Requests a second, each on a new connection.
const RATE: u32 = 50;
const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Traffic(Client);

/// When each finished request was sent.
#[derive(Clone, Default)]
pub struct Tally {
    pub answered: Vec<SystemTime>,
    pub lost: Vec<SystemTime>,
}

impl Namespace {
    /// The Service's address, once kube-proxy sends to each of these pods, which takes it a second.
    #[track_caller]
    pub fn routed_address(&self, service: &str, pods: &[Pod]) -> SocketAddr {
        let address = self.service_address(service);
        wait_for_answers(address, service, pods);
        address
    }

    /// Starts once each of `pods` has answered through the Service.
    #[track_caller]
    pub fn traffic(&self, service: &str, pods: &[Pod]) -> Traffic {
        let address = self.routed_address(service, pods);
        let patience = Patience {
            connect: TIMEOUT,
            answer: TIMEOUT,
        };
        Traffic(paced(move || Some(address), "/", RATE, patience))
    }
}

#[track_caller]
pub(super) fn wait_for_answers(address: SocketAddr, through: &str, pods: &[Pod]) {
    let mut silent: HashSet<_> = pods.iter().map(|pod| pod.name.clone()).collect();
    wait_until(&format!("every pod to answer through {through}"), || {
        if let Some(name) = answering_pod(address, "/") {
            silent.remove(&name);
        }
        silent.is_empty()
    });
}

/// The name of the pod that serves one request, if any does in time.
pub(super) fn answering_pod(address: SocketAddr, path: &str) -> Option<String> {
    match block_on(http::get_within(TIMEOUT, address, path)) {
        Ok((200, name)) => Some(name),
        _ => None,
    }
}

impl From<Attempts> for Tally {
    fn from(attempts: Attempts) -> Self {
        let sent = |succeeded| {
            let matching = attempts.0.iter().filter(|a| a.succeeded() == succeeded);
            matching.map(|attempt| attempt.began).collect()
        };
        Self {
            answered: sent(true),
            lost: sent(false),
        }
    }
}

impl Traffic {
    pub fn tally(&self) -> Tally {
        self.0.attempts().into()
    }

    /// Waits for `count` answers in a row to requests sent from now on.
    #[track_caller]
    pub fn wait_for_clean_run(&self, count: usize) {
        let now = SystemTime::now();
        wait_until(&format!("{count} requests in a row to succeed"), || {
            let tally = self.tally();
            let since = tally.lost.iter().fold(now, |a, &b| a.max(b));
            tally.answered.iter().filter(|&&sent| sent > since).count() >= count
        });
    }

    /// Lets the requests under way finish.
    pub fn stop(self) -> Tally {
        self.0.stop().into()
    }
}
