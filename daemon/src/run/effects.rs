//! Carries out the core's actions. None of them waits here, and only a patch stays on this thread.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::{askers::Askers, scheduler::Replies};
use crate::{
    api::{self, Publisher, objects::Pods},
    core::{Action, Input, TrafficRequest},
    kernel::Node,
    metrics::Metrics,
};

pub struct Effects {
    pub client: api::Client,
    pub pods: Arc<Pods>,
    pub publisher: Publisher,
    pub metrics: Metrics,
    pub askers: Arc<Askers>,
    pub background: Handle,
    pub replies: Replies,
}

impl Effects {
    pub fn carry_out(&mut self, action: Action, node: &mut Node) {
        match action {
            Action::Patch(patch) => {
                self.replies.patches.spawn(api::write_status(
                    patch,
                    self.client.clone(),
                    self.pods.clone(),
                    self.metrics.clone(),
                ));
            }
            Action::Probe { container, target } => {
                let askers = self.askers.clone();
                let answer = async move {
                    Input::Probed {
                        container,
                        verdict: askers.probe(&target).await,
                    }
                };
                self.replies.answers.spawn_on(answer, &self.background);
            }
            Action::CheckPort { pod, target } => {
                let askers = self.askers.clone();
                let answer = async move {
                    let (port, verdict) = (target.port, askers.probe(&target).await);
                    Input::PortChecked { pod, port, verdict }
                };
                self.replies.answers.spawn_on(answer, &self.background);
            }
            Action::Discard(garbage) => drop(self.background.spawn(async { drop(garbage) })),
            Action::AskConsul { pod, ips } => {
                let askers = self.askers.clone();
                let answer = async move {
                    let registrations = askers.registrations(&pod, &ips).await;
                    Input::Registered {
                        pod: pod.uid,
                        registrations,
                    }
                };
                self.replies.answers.spawn_on(answer, &self.background);
            }
            Action::Traffic {
                pod,
                cgroup,
                request,
            } => match request {
                TrafficRequest::Count {
                    ports,
                    host_network,
                } => node.count_traffic(&cgroup, &ports, host_network),
                TrafficRequest::BeginStop => node.begin_stop(&cgroup),
                TrafficRequest::EndStop => node.end_stop(&cgroup),
                TrafficRequest::Forget => node.forget_traffic(&cgroup),
                TrafficRequest::Read(moment) => {
                    let traffic = node.traffic(&cgroup);
                    let answer = Input::TrafficRead {
                        pod,
                        moment,
                        traffic,
                    };
                    self.replies.answers.spawn(async { answer });
                }
            },
            Action::AskEndpoints { pod, services } => {
                let askers = self.askers.clone();
                let answer = async move {
                    let without_ready = askers.without_other_endpoints(&pod, services).await;
                    Input::Endpoints {
                        pod: pod.uid,
                        without_ready,
                    }
                };
                self.replies.answers.spawn_on(answer, &self.background);
            }
            Action::AskPeers { pod, services } => {
                let askers = self.askers.clone();
                let answer = async move {
                    let peers = askers.peers(&pod, services).await;
                    Input::Peers {
                        pod: pod.uid,
                        peers,
                    }
                };
                self.replies.answers.spawn_on(answer, &self.background);
            }
            Action::Publish(notice) => self.publisher.offer(notice),
            Action::Count(sample) => self.metrics.record(sample),
            Action::Rescan => node.rescan(),
            Action::Doubt { pod, why } => tracing::info!(%pod, why, "left alone"),
        }
    }
}
