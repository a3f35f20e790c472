//! A pod that has stopped and that Consul still lists.

use crate::{
    core::{
        assess::Assessment,
        findings::finding::{Finding, Fix},
    },
    model::{
        Reason,
        wording::{listed, spoken},
    },
};

pub fn stale_registration(pod: &Assessment) -> Vec<Finding> {
    let answer = pod.pod.registrations.as_ref();
    let answer = answer.filter(|(stale, _)| !stale.is_empty());
    let finding = answer.and_then(|(stale, asked)| {
        let instances = stale
            .iter()
            .map(|found| format!("instance {:?} of service {:?}", found.id, found.service));
        let what = format!(
            "Consul still lists {}, {} after the pod's last container exited",
            listed(instances),
            spoken(asked.since(pod.pod.last_ended_at()?)),
        );
        let fix = Fix::AdviceAndCommands(
            "deregister only once whatever registers the pod has stopped".into(),
            stale.iter().map(|found| found.removal.clone()).collect(),
        );
        Some(Finding::about_pod(Reason::StaleRegistration, what, fix))
    });
    Vec::from_iter(finding)
}
