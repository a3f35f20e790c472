//! Asks pods, Consul and the API server, a bounded number at a time.

use std::{net::IpAddr, sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::timeout};

use crate::{
    api,
    consul::Consul,
    metrics::Metrics,
    model::{Peers, PodRef, ProbeTarget, Queue, Registration, Sample, Verdict},
    prober::Prober,
};

const PROBES_AT_ONCE: usize = 32;
const CONSUL_QUERIES_AT_ONCE: usize = 2;
const ENDPOINT_LISTS_AT_ONCE: usize = 2;
/// How long each waits for its turn. The core asks for one a container, or one a pod, at a time.
const TURN_WITHIN: Duration = Duration::from_secs(30);

pub struct Askers {
    prober: Prober,
    probe_turns: Semaphore,
    consul: Option<Consul>,
    consul_turns: Semaphore,
    client: api::Client,
    node: String,
    list_turns: Semaphore,
    metrics: Metrics,
}

impl Askers {
    pub fn new(
        prober: Prober,
        consul: Option<Consul>,
        client: api::Client,
        node: String,
        metrics: Metrics,
    ) -> Self {
        let (probe_turns, consul_turns) = (
            Semaphore::new(PROBES_AT_ONCE),
            Semaphore::new(CONSUL_QUERIES_AT_ONCE),
        );
        Self {
            prober,
            probe_turns,
            consul,
            consul_turns,
            client,
            node,
            list_turns: Semaphore::new(ENDPOINT_LISTS_AT_ONCE),
            metrics,
        }
    }

    pub async fn probe(&self, target: &ProbeTarget) -> Verdict {
        let Ok(_turn) = timeout(TURN_WITHIN, self.probe_turns.acquire()).await else {
            self.metrics.record(Sample::Dropped(Queue::Probes));
            return Verdict::NotRun("too many probes at once".into());
        };
        let verdict = self.prober.run(target).await;
        tracing::debug!(ip = %target.ip, port = target.port, ?verdict, "probed");
        verdict
    }

    pub async fn without_other_endpoints(
        &self,
        pod: &PodRef,
        services: Vec<Arc<str>>,
    ) -> Option<Vec<Arc<str>>> {
        let _turn = timeout(TURN_WITHIN, self.list_turns.acquire()).await.ok()?;
        self.about(pod).without_other_endpoints(services).await
    }

    pub async fn peers(&self, pod: &PodRef, services: Vec<Arc<str>>) -> Option<Vec<Peers>> {
        let _turn = timeout(TURN_WITHIN, self.list_turns.acquire()).await.ok()?;
        self.about(pod).peers(&self.node, services).await
    }

    fn about<'a>(&'a self, pod: &'a PodRef) -> api::Questions<'a> {
        let (client, metrics) = (&self.client, &self.metrics);
        api::Questions {
            client,
            metrics,
            pod,
        }
    }

    pub async fn registrations(&self, pod: &PodRef, ips: &[IpAddr]) -> Vec<Registration> {
        let Some(consul) = &self.consul else {
            return Vec::new();
        };
        let Ok(_turn) = timeout(TURN_WITHIN, self.consul_turns.acquire()).await else {
            self.metrics.record(Sample::Dropped(Queue::Consul));
            return Vec::new();
        };
        consul
            .registrations(pod, ips)
            .await
            .unwrap_or_else(|error| {
                self.metrics.record(Sample::ConsulError);
                tracing::warn!(%pod, error = error.to_string(), "cannot ask Consul");
                Vec::new()
            })
    }
}
