//! The question that is put to Consul about a pod that has stopped.

use std::sync::Arc;

use crate::core::{
    facts::{Facts, PodState},
    messages::Action,
};

/// A name or an address says whose an instance is only while no running pod has it too.
pub fn question(facts: &Facts, pod: &PodState) -> Action {
    let has_stopped =
        |other: &PodState| other.is_final() && !other.long_running().any(|c| c.is_running());
    let own = &pod.object;
    let others = facts.pods.values();
    let others = others.filter(|other| other.object.id.uid != own.id.uid && !has_stopped(other));
    let mut others = others.map(|other| &other.object);
    let is_own = |ip: &_| !own.host_network && !others.clone().any(|other| other.ips.contains(ip));
    let ips = own.ips.iter().copied().filter(is_own).collect();
    let mut id = own.id.clone();
    if others.any(|other| other.id.namespace == id.namespace && other.id.name == id.name) {
        id.name = Arc::default();
    }
    Action::AskConsul { pod: id, ips }
}
