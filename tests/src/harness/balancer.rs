//! A load balancer that hears of each change to a Service late, as a cloud's does.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

use super::clients::{Client, paced};
use super::connection::EXACT;
use super::history::{self, Record};
use super::namespace::Namespace;
use super::wait::wait_until;

impl Namespace {
    /// Sends `GET /` `rate` times a second to `port` of each pod in turn that was ready in the
    /// Service `lag` ago. Starts once it has heard of all that are ready now.
    #[track_caller]
    pub fn lagging_balancer(&self, service: &str, port: u16, lag: Duration, rate: u32) -> Client {
        let (namespace, name) = (self.name.clone(), service.to_owned());
        let ready = move |ago| ready_at(&namespace, &name, SystemTime::now() - ago);
        wait_until(&format!("the balancer to hear of {service}"), || {
            let known = ready(lag);
            !known.is_empty() && known == ready(Duration::ZERO)
        });
        let mut turn = 0_usize;
        let choose = move || {
            let known = ready(lag);
            turn += 1;
            Some(SocketAddr::new(known[turn.checked_rem(known.len())?], port))
        };
        paced(choose, "/", rate, EXACT)
    }
}

fn ready_at(namespace: &str, service: &str, time: SystemTime) -> Vec<IpAddr> {
    let address = |record: &Record| {
        let mut changes = record.endpoints.iter();
        let entry = changes.rfind(|entry| entry.service == service && entry.at <= time);
        entry.filter(|entry| entry.ready)?;
        // A StatefulSet's pod comes back under its name, with another address.
        let mut states = record.states.iter().rev().filter(|state| state.at <= time);
        states.find_map(|state| state.object.status.as_ref()?.pod_ip.as_ref()?.parse().ok())
    };
    let pods = history::names(namespace).into_iter();
    pods.filter_map(|pod| history::read(namespace, &pod, address))
        .collect()
}
