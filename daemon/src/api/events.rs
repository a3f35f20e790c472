//! Publishes Events: at a steady pace, a little late, and never in a withdrawal's way.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tracing::field::display;

use super::{
    client::{Client, within},
    error::Error,
    event_body::{event_body, workload_of},
    event_queue::{EventQueue, Queued},
};
use crate::{
    clock,
    core::Notice,
    metrics::Metrics,
    model::{ApiCall, Queue, Sample},
};

/// At most 25 a second.
const SPACING: Duration = Duration::from_millis(40);
/// Each failed retry doubles the time between the node's retries, up to this. So an outage is not
/// met with every workload's retries at once, and retries leave room for other workloads' Events.
const WIDEST_RETRY_SPACING: Duration = Duration::from_secs(2);
/// More than one, so that an admission webhook that hangs for one namespace holds up no other.
const IN_FLIGHT: usize = 8;
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// How long an Event waits for an API server that is away.
const RETRY_FOR: Duration = Duration::from_secs(300);

pub struct Publisher {
    shared: Arc<Shared>,
    /// Wakes the future that does the publishing.
    offered: mpsc::Sender<()>,
}

struct Shared {
    queue: Mutex<EventQueue>,
    client: Client,
    node: String,
    metrics: Metrics,
}

impl Publisher {
    /// The future does the publishing. It ends once the publisher is dropped and the queue is empty.
    pub fn new(client: Client, node: String, metrics: Metrics) -> (Self, impl Future<Output = ()>) {
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            client,
            node,
            metrics,
        });
        let (offered, offers) = mpsc::channel(1);
        let work = shared.clone().publish(offers);
        (Self { shared, offered }, work)
    }

    /// Queues an Event. It never waits for the API server.
    pub fn offer(&self, mut notice: Notice) {
        if let Some(timeline) = &mut notice.timeline {
            timeline.began = clock::to_wall(timeline.began.into());
        }
        let dropped = self.shared.queue().push(notice, clock::now());
        // A full channel means that a wake-up is on its way already.
        let _ = self.offered.try_send(());
        if let Some(notice) = dropped {
            self.shared.metrics.record(Sample::Dropped(Queue::Events));
            // A timeline is recorded nowhere else. Findings are counted, and would flood the log.
            if notice.timeline.is_some() {
                log(&notice, &self.shared.node);
            }
        }
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, EventQueue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn publish(self: Arc<Self>, mut offers: mpsc::Receiver<()>) {
        let mut in_flight = FuturesUnordered::new();
        let (mut last_sent, mut last_retry) = (Instant::now(), Instant::now());
        let mut retry_spacing = SPACING;
        let mut open = true;
        while open || !self.queue().is_empty() {
            let next_retry = last_retry + retry_spacing;
            let due = self
                .queue()
                .due(next_retry)
                .filter(|_| in_flight.len() < IN_FLIGHT);
            let send_at = due.unwrap_or(last_sent).max(last_sent + SPACING);
            tokio::select! {
                Some((was_retry, answered)) = in_flight.next() => {
                    if was_retry {
                        let wider = (retry_spacing * 2).min(WIDEST_RETRY_SPACING);
                        retry_spacing = if answered { SPACING } else { wider };
                    }
                }
                offer = offers.recv(), if open => open = offer.is_some(),
                () = sleep_until(send_at), if due.is_some() => {
                    let Some(event) = self.queue().take(next_retry) else { continue };
                    let is_retry = event.is_retry();
                    last_sent = Instant::now();
                    if is_retry {
                        last_retry = last_sent;
                    }
                    in_flight.push(self.attempt(event).map(move |answered| (is_retry, answered)));
                }
            }
        }
    }

    /// Returns whether the API server gave a final answer.
    async fn attempt(&self, mut event: Box<Queued>) -> bool {
        if !event.is_retry() {
            log(&event.notice, &self.node);
        }
        let Err(error) = self.create(&event).await else {
            self.queue().finish(&event);
            return true;
        };
        self.metrics.record(Sample::ApiError {
            call: ApiCall::CreateEvent,
            error: error.kind(),
        });
        tracing::warn!(pod = %event.notice.pod, "{}", error.explain("create", "events.events.k8s.io"));
        if error.is_transient() && event.queued.elapsed() <= RETRY_FOR {
            event.back_off(error.retry_after());
            self.queue().put_back(event);
        } else {
            self.metrics.record(Sample::Dropped(Queue::Events));
            self.queue().finish(&event);
        }
        !error.is_transient()
    }

    async fn create(&self, Queued { notice, at, .. }: &Queued) -> Result<(), Error> {
        let namespace = &notice.pod.namespace;
        let path = format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events");
        let body = event_body(notice, *at, &self.node).to_string();
        match within(ANSWER_WITHIN, self.client.post(&path, body.into())).await {
            // An earlier attempt landed, or the namespace is going and takes no more.
            Err(error)
                if matches!(error.code(), Some(404 | 409))
                    || error.has_cause("NamespaceTerminating") =>
            {
                Ok(())
            }
            result => result.map(drop),
        }
    }
}

/// `-f` reads these lines in place of Events, so their fields may gain members and never change.
fn log(notice: &Notice, node: &str) {
    let Notice {
        pod, reason, note, ..
    } = notice;
    let uid = &pod.uid;
    let workload = notice.owner.as_ref().map(workload_of);
    let job = notice.owner.as_ref().and_then(|owner| owner.job.as_deref());
    let container = notice.container.as_ref().map(|container| &*container.name);
    let change = notice.change.as_ref().map(|change| display(json!(change)));
    match &notice.timeline {
        Some(timeline) => {
            let timeline = json!(timeline);
            tracing::info!(%pod, %uid, workload, job, node, %timeline, "shutdown");
        }
        None if reason.is_warning() => {
            tracing::warn!(%pod, %uid, workload, job, container, %reason, note, change, "finding");
        }
        None => {
            tracing::info!(%pod, %uid, workload, job, container, %reason, note, change, "notice");
        }
    }
}
