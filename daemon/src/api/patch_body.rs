//! What a status patch says.
//!
//! It is a JSON patch, whose tests make it void if the pod or a container that it is about has
//! been replaced, however long it was delayed. A `resourceVersion` would do that too, but would
//! also lose a round trip to the kubelet's own write at the start of every deletion.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    core::{Patch, StatusChange},
    model::{Condition, Trigger, WITHDRAWN},
};

/// The operations of a JSON patch.
pub fn patch_body(patch: &Patch, now: Timestamp) -> Vec<Value> {
    let test = |path: String, value: &str| json!({"op": "test", "path": path, "value": value});
    let time = now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let set = |operations: &mut Vec<Value>,
               slot: Option<Condition>,
               [kind, status, reason, message]: [&str; 4]| {
        let value = json!({
            "type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": time,
        });
        match slot {
            Some(Condition { index, .. }) => {
                let path = format!("/status/conditions/{index}");
                operations.push(test(format!("{path}/type"), kind));
                operations.push(json!({"op": "replace", "path": path, "value": value}));
            }
            // At the front, it moves Ready, so that a second copy of this patch fails its tests.
            None => operations
                .push(json!({"op": "add", "path": "/status/conditions/0", "value": value})),
        }
    };

    let conditions = &patch.conditions;
    let mut operations = vec![test("/metadata/uid".into(), &patch.pod.uid.to_string())];
    let StatusChange::Withdraw(case) = &patch.change else {
        let message = "The kubelet alone decides this pod's readiness again.";
        set(
            &mut operations,
            conditions.withdrawn,
            [WITHDRAWN, "False", "Released", message],
        );
        return operations;
    };
    for instance in case.witnesses.iter().chain(
        case.exited
            .iter()
            .filter(|dead| !case.witnesses.contains(dead)),
    ) {
        let list = if instance.init {
            "initContainerStatuses"
        } else {
            "containerStatuses"
        };
        operations.push(test(
            format!("/status/{list}/{}/containerID", instance.index),
            &instance.spelt,
        ));
    }
    let why = format!(
        "exitwatch saw that the pod no longer serves (trigger: {}).",
        case.trigger
    );
    for (kind, slot) in [
        ("Ready", conditions.ready),
        ("ContainersReady", conditions.containers_ready),
    ] {
        if slot.is_some_and(|condition| condition.holds) {
            set(&mut operations, slot, [kind, "False", "Withdrawn", &why]);
        }
    }
    // The hold policy reads this message, so nothing that a pod wrote may go into it.
    let exited: Vec<_> = case
        .exited
        .iter()
        .map(|instance| &*instance.spelt)
        .collect();
    let message = if exited.is_empty() {
        why
    } else {
        format!("{why} Exited: {}", exited.join(" "))
    };
    set(
        &mut operations,
        conditions.withdrawn,
        [WITHDRAWN, "True", condition_reason(case.trigger), &message],
    );
    operations
}

pub(super) fn condition_reason(trigger: Trigger) -> &'static str {
    match trigger {
        Trigger::Exit => "Exit",
        Trigger::Listener => "Listener",
        Trigger::Probe => "Probe",
    }
}
