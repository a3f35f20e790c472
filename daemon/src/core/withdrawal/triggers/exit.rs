//! The `exit` trigger: the serving containers have exited, or the mesh proxy before them has.

use super::evidence::{ContainerEvidence, against_a_group};
use crate::{
    core::assess::{Assessment, ContainerView},
    model::Trigger,
};

pub fn evidence<'a>(pod: &'a Assessment) -> Option<Vec<ContainerEvidence<'a>>> {
    against_a_group(pod, Trigger::Exit, has_exited).or_else(|| mesh_proxy_has_exited(pod))
}

pub fn has_exited<'a>(container: &'a ContainerView) -> Option<ContainerEvidence<'a>> {
    let end = container.end.filter(|_| !container.end_is_in_doubt)?;
    Some(ContainerEvidence {
        container,
        trigger: Trigger::Exit,
        at: end.time.at,
        words: format!("container {} {}", container.name(), end.describe()),
    })
}

fn mesh_proxy_has_exited<'a>(pod: &'a Assessment) -> Option<Vec<ContainerEvidence<'a>>> {
    let captures_every_port = |container: &&ContainerView| {
        let is_captured = |port| pod.pod.is_captured_by(container, port);
        !pod.ports.is_empty() && pod.ports.iter().all(|p| p.tcp().is_some_and(is_captured))
    };
    let exited = pod.long_running().filter(|c| c.end.is_some());
    let mut evidence = exited.filter(captures_every_port).find_map(has_exited)?;
    evidence.words += ", and all inbound traffic passes through it";
    Some(vec![evidence])
}
