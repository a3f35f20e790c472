//! Publishes Events: one at a time, a little late, and never in a withdrawal's way.

use std::{collections::BTreeMap, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::sleep};

use super::{Client, Error, client::within};
use crate::{
    clock,
    core::Notice,
    metrics::Metrics,
    model::{
        ApiCall, JOB_ANNOTATION, Queue, REPORTING_CONTROLLER, Reason, Sample, TIMELINE_ANNOTATION,
        Time, WORKLOAD_ANNOTATION, text::truncated,
    },
};

const QUEUE_LIMIT: usize = 1024;
/// Lets the control plane carry a withdrawal to its watchers before it gets more to do.
const HELD_BACK: Duration = Duration::from_millis(250);
/// At most 25 a second.
const SPACING: Duration = Duration::from_millis(40);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// How long an Event waits for an API server that is away.
const RETRY_FOR: Duration = Duration::from_secs(300);

pub struct Publisher {
    queue: mpsc::Sender<(Time, Notice)>,
    metrics: Metrics,
}

impl Publisher {
    /// The future does the publishing. It ends once the publisher is dropped and the queue is empty.
    pub fn new(client: Client, node: String, metrics: Metrics) -> (Self, impl Future<Output = ()>) {
        let (queue, mut waiting) = mpsc::channel::<(Time, Notice)>(QUEUE_LIMIT);
        let publisher = Self {
            queue,
            metrics: metrics.clone(),
        };
        let work = async move {
            while let Some((at, notice)) = waiting.recv().await {
                sleep((at + HELD_BACK).since(clock::now()).max(SPACING)).await;
                log(&notice);
                if !create(&client, &event(&notice, at, &node), at, &notice, &metrics).await {
                    metrics.record(Sample::Dropped(Queue::Events));
                }
            }
        };
        (publisher, work)
    }

    pub fn offer(&self, notice: Notice) {
        if self.queue.try_send((clock::now(), notice)).is_err() {
            self.metrics.record(Sample::Dropped(Queue::Events));
        }
    }
}

fn log(
    Notice {
        pod,
        reason,
        note,
        timeline,
        ..
    }: &Notice,
) {
    match timeline {
        Some(timeline) => tracing::info!(%pod, timeline = %json!(timeline), "shutdown"),
        None if reason.is_warning() => tracing::warn!(%pod, %reason, note, "finding"),
        None => tracing::info!(%pod, %reason, note, "notice"),
    }
}

/// Returns whether the Event has been dealt with.
async fn create(
    client: &Client,
    event: &Value,
    at: Time,
    notice: &Notice,
    metrics: &Metrics,
) -> bool {
    let path = format!(
        "/apis/events.k8s.io/v1/namespaces/{}/events",
        notice.pod.namespace
    );
    let body = Bytes::from(event.to_string());
    let pauses = ExponentialBuilder::new()
        .with_max_delay(Duration::from_secs(8))
        .with_jitter()
        .without_max_times();
    for pause in pauses.build() {
        let error: Error = match within(ANSWER_WITHIN, client.post(&path, body.clone())).await {
            Ok(_) => return true,
            // An earlier attempt landed, or the namespace is going and takes no more.
            Err(error)
                if matches!(error.code(), Some(404 | 409))
                    || error.has_cause("NamespaceTerminating") =>
            {
                return true;
            }
            Err(error) => error,
        };
        metrics.record(Sample::ApiError {
            call: ApiCall::CreateEvent,
            error: error.kind(),
        });
        tracing::warn!(pod = %notice.pod, "{}", error.explain("create", "events.events.k8s.io"));
        if !error.is_transient() || clock::now().since(at) > RETRY_FOR {
            break;
        }
        sleep(pause.max(error.retry_after())).await;
    }
    false
}

fn event(notice: &Notice, at: Time, node: &str) -> Value {
    let pod = &notice.pod;
    let mut annotations = BTreeMap::new();
    if let Some(owner) = &notice.owner {
        annotations.insert(
            WORKLOAD_ANNOTATION,
            format!("{}/{}", owner.kind, owner.name),
        );
        annotations.extend(
            owner
                .job
                .as_ref()
                .map(|job| (JOB_ANNOTATION, job.to_string())),
        );
    }
    annotations.extend(
        notice
            .timeline
            .as_ref()
            .map(|timeline| (TIMELINE_ANNOTATION, json!(timeline).to_string())),
    );
    let field_path = notice.container.as_ref().map(|container| {
        format!(
            "spec.{}{{{}}}",
            if container.init {
                "initContainers"
            } else {
                "containers"
            },
            container.name
        )
    });
    // The name stays the same through retries, so that none of them can make a second Event.
    let stem = truncated(&pod.name, 200).trim_end_matches(['.', '-']);
    let name = format!("{stem}.{:x}", clock::now().timestamp().as_nanosecond());
    let action = match notice.reason {
        Reason::EndpointWithdrawn => "Withdraw",
        _ => "Observe",
    };
    json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": pod.namespace, "annotations": annotations},
        "eventTime": format!("{:.6}", at.timestamp()),
        "type": if notice.reason.is_warning() { "Warning" } else { "Normal" },
        "reason": notice.reason,
        "action": action,
        "note": notice.note,
        "reportingController": REPORTING_CONTROLLER,
        "reportingInstance": truncated(node, 128),
        "regarding": {
            "apiVersion": "v1", "kind": "Pod",
            "namespace": pod.namespace, "name": pod.name, "uid": pod.uid.to_string(),
            "fieldPath": field_path,
        },
    })
}
