//! Which of a pod's Service ports carry its traffic.

use crate::core::facts::{ContainerState, PodState, Port};

/// The Service ports, less the metrics ports and sidecars' own ports if any other remains.
pub fn traffic_ports(pod: &PodState) -> Vec<Port> {
    let all = pod.service_ports.all();
    let listed = all.iter().filter(|port| **port != Port::UNLISTED);
    let (auxiliary, traffic): (Vec<Port>, Vec<Port>) =
        listed.partition(|port| port.named_metrics || is_a_sidecars_own(pod, port));
    // With those alone, the app may be behind an unlisted port, so that is kept with them.
    if traffic.is_empty() && !auxiliary.is_empty() {
        all.to_vec()
    } else {
        traffic
    }
}

/// A sidecar's usual port may be the app's own port in this pod, so nobody else may be using it.
fn is_a_sidecars_own(pod: &PodState, port: &Port) -> bool {
    let is_own = |container: &ContainerState| has_own_port(container, port.number);
    let uses = |container: &ContainerState| {
        let listeners = container.listeners();
        let has_opened = |tcp| listeners.listens_on(tcp) || listeners.closed_at(tcp).is_some();
        port.tcp().is_some_and(has_opened) || declares(container, port)
    };
    pod.long_running().any(is_own) && pod.long_running().all(|c| is_own(c) || !uses(c))
}

fn has_own_port(container: &ContainerState, port: u16) -> bool {
    container.in_catalog(|sidecar| sidecar.metrics_ports.contains(&port) || sidecar.owns_port(port))
}

pub fn declares(container: &ContainerState, port: &Port) -> bool {
    let mut declared = container.spec.ports.iter();
    declared.any(|own| (own.number, own.protocol) == (port.number, port.protocol))
}

/// Whether nothing explains a container's listener on this port, so that traffic to some Service
/// port may be redirected or forwarded to it.
pub fn is_unexplained(pod: &PodState, container: &ContainerState, port: u16) -> bool {
    let mut service_ports = pod.service_ports.all().iter();
    !service_ports.any(|known| known.tcp() == Some(port)) && !has_own_port(container, port)
}
