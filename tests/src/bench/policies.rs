//! What the chart's admission policies add to a write of a pod's status.
//!
//! Each binding is narrowed to the namespaces with its label, so that writes with and without it
//! can take turns. The pods are copies of a real one, on a node that has no kubelet to answer them.

use std::time::{Duration, Instant};

use super::cores::Split;
use super::latency::{self, readiness_patch};
use super::report::{Results, Row, Target, Timing};
use super::usage;
use crate::harness::*;
use crate::trial::lingering;

/// The pod garbage collector takes the copies after 40 s.
const ROUNDS: usize = 150;
const NO_SUCH_NODE: &str = "elsewhere";
const GUARD: &str = "exitwatch-guard";
const HOLD: &str = "exitwatch-hold";
/// A validating policy that matches the same requests, and whose one match condition is `false`.
const EMPTY: &str = "empty";
const ADMISSION: &str = "/apis/admissionregistration.k8s.io";
const SETS: [(&str, &[&str]); 5] = [
    ("no policy", &[]),
    ("both policies", &[GUARD, HOLD]),
    ("the guard alone", &[GUARD]),
    ("the hold alone", &[HOLD]),
    ("an empty policy", &[EMPTY]),
];

pub fn measure() -> Results {
    let node = latency::on("ebpf");
    let model = cluster::get(&node.start(lingering("web", latency::drains())).path());
    let namespaces: [_; SETS.len()] = std::array::from_fn(|index| {
        let namespace = Namespace::new(&format!("{}-{index}", node.name));
        for policy in SETS[index].1 {
            namespace.set_metadata(json!({"labels": {*policy: "bound"}}));
        }
        namespace
    });
    let empty = bind_by_label();
    let pods = namespaces
        .each_ref()
        .map(|namespace| copy(&model, namespace));
    let intrusion = json!([{"op": "add", "path": "/status/message", "value": "a"}]);
    wait_until("the bindings to change", || {
        as_the_daemon(&pods[0], &intrusion).is_ok()
    });
    assert!(
        as_the_daemon(&pods[1], &intrusion).is_err(),
        "the guard is not bound"
    );
    usage::wait_for_quiet();

    let split = Split::apply();
    let mut times = SETS.map(|_| (Vec::new(), Vec::new()));
    let mut order = Vec::from_iter(0..SETS.len());
    for _ in 0..ROUNDS {
        fastrand::shuffle(&mut order);
        for &set in &order {
            let (withdrawal, other) = write(&pods[set], &model);
            times[set].0.push(withdrawal);
            times[set].1.push(other);
        }
    }
    drop(split);
    empty
        .iter()
        .for_each(|path| drop(cluster::request("DELETE", path, &Value::Null)));

    let timings = SETS
        .iter()
        .zip(times)
        .map(|((set, _), (withdrawals, others))| {
            let timing = |what, times| Timing::new(&format!("{what}, under {set}"), times);
            [
                timing("A withdrawal's patch", withdrawals),
                timing("Another status write", others),
            ]
        });
    let timings = Vec::from_iter(timings);
    let ([withdrawal, other], [policed_withdrawal, policed_other]) = (&timings[0], &timings[1]);
    let added = policed_withdrawal.median() - withdrawal.median();
    let share = 100.0 * (policed_other.median() / other.median() - 1.0);
    let mut rows = vec![
        Row::new("What the policies add to a withdrawal", added, "ms")
            .trials(ROUNDS)
            .target(Target::Under(1.0)),
        Row::new("What they add to another status write", share, "%")
            .trials(ROUNDS)
            .target(Target::Under(5.0)),
    ];
    rows.extend(timings.iter().flatten().map(|timing| timing.row(50)));
    Results {
        rows,
        ..Results::default()
    }
}

/// Returns the paths of the empty policy and its binding.
fn bind_by_label() -> [String; 2] {
    let only = |label: &str| json!({"namespaceSelector": {"matchLabels": {label: "bound"}}});
    let validating = |plural| format!("{ADMISSION}/v1/validatingadmission{plural}");
    let (policies, bindings) = (validating("policies"), validating("policybindings"));
    let holds = match cluster::minor_version() {
        34.. => format!("{ADMISSION}/v1beta1/mutatingadmissionpolicybindings"),
        _ => bindings.clone(),
    };
    daemon::mark_changed();
    for (collection, name) in [(&holds, HOLD), (&bindings, GUARD)] {
        let patch = json!({"spec": {"matchResources": only(name)}});
        cluster::request("PATCH", &format!("{collection}/{name}"), &patch);
    }
    let guard = cluster::get(&format!("{policies}/{GUARD}"));
    let policy = json!({
        "matchConstraints": guard["spec"]["matchConstraints"],
        "matchConditions": [{"name": "never", "expression": "false"}],
        "validations": [{"expression": "true"}],
    });
    let binding =
        json!({"policyName": EMPTY, "validationActions": ["Deny"], "matchResources": only(EMPTY)});
    [(policies, policy), (bindings, binding)].map(|(collection, spec)| {
        cluster::request(
            "POST",
            &collection,
            &json!({"metadata": {"name": EMPTY}, "spec": spec}),
        );
        format!("{collection}/{EMPTY}")
    })
}

/// Returns the path of its status.
fn copy(model: &Value, namespace: &Namespace) -> String {
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": model["spec"]});
    pod["spec"]["nodeName"] = json!(NO_SUCH_NODE);
    namespace.apply(&pod);
    let status = format!("{}/status", namespace.pod("web").path());
    cluster::request("PATCH", &status, &json!({"status": model["status"]}));
    status
}

/// The round trips of a withdrawal, and of a write such as the kubelet's to a pod with none.
fn write(status: &str, model: &Value) -> (Duration, Duration) {
    let conditions = &model["status"]["conditions"];
    let mut operations = Vec::new();
    for (index, condition) in conditions
        .as_array()
        .expect("conditions")
        .iter()
        .enumerate()
    {
        if condition["type"] == "Ready" || condition["type"] == "ContainersReady" {
            let path = format!("/status/conditions/{index}");
            let unready =
                json!({"type": condition["type"], "status": "False", "reason": "Withdrawn"});
            operations.push(
                json!({"op": "test", "path": format!("{path}/type"), "value": condition["type"]}),
            );
            operations.push(json!({"op": "replace", "path": path, "value": unready}));
        }
    }
    let own = json!({"type": "exitwatch.io/Withdrawn", "status": "True", "reason": "Exit"});
    operations.push(json!({"op": "add", "path": "/status/conditions/0", "value": own}));

    let began = Instant::now();
    as_the_daemon(status, &operations.into()).expect("a withdrawal");
    let withdrawal = began.elapsed();
    let mut as_before = conditions.as_array().cloned().unwrap_or_default();
    as_before.push(json!({"$patch": "replace"}));
    cluster::request(
        "PATCH",
        status,
        &json!({"status": {"conditions": as_before}}),
    );

    let began = Instant::now();
    cluster::request("PATCH", status, &readiness_patch("False"));
    let other = began.elapsed();
    cluster::request(
        "PATCH",
        status,
        &json!({"status": {"conditions": as_before}}),
    );
    (withdrawal, other)
}

fn as_the_daemon(status: &str, operations: &Value) -> kube::Result<Value> {
    let request = ::http::Request::patch(format!("{status}?fieldManager=exitwatch"))
        .header("content-type", "application/json-patch+json")
        .header(
            "impersonate-user",
            "system:serviceaccount:exitwatch:exitwatch",
        )
        .header(
            "impersonate-extra-authentication.kubernetes.io%2fnode-name",
            NO_SUCH_NODE,
        )
        .body(operations.to_string().into_bytes());
    block_on(cluster::client().request(request.expect("a valid request")))
}
