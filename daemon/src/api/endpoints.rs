//! Whether a Service has a ready endpoint besides one pod. EndpointSlices are listed for the
//! question, and never watched: every node would be sent every change.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;

use super::{
    client::{Client, whole, within},
    error::Error,
};
use crate::{
    metrics::Metrics,
    model::{ApiCall, PodRef, Sample},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Slices {
    items: Vec<Slice>,
}

#[derive(Deserialize)]
struct Slice {
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    conditions: Conditions,
    target_ref: Target,
}

#[derive(Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    uid: String,
}

/// Those of `services` that have no other ready endpoint; `None` if that cannot be told.
pub async fn without_other_endpoints(
    client: &Client,
    pod: &PodRef,
    services: Vec<Arc<str>>,
    metrics: &Metrics,
) -> Option<Vec<Arc<str>>> {
    // With no Service left to ask about, the answer is not that all is well.
    services.first()?;
    let mut starved = Vec::new();
    for service in services {
        match within(ANSWER_WITHIN, has_other_endpoint(client, pod, &service)).await {
            Ok(has_other) => starved.extend((!has_other).then_some(service)),
            Err(error) => {
                metrics.record(Sample::ApiError {
                    call: ApiCall::ListEndpointSlices,
                    error: error.kind(),
                });
                tracing::warn!(%pod, "{}", error.explain("list", "endpointslices.discovery.k8s.io"));
                return None;
            }
        }
    }
    Some(starved)
}

async fn has_other_endpoint(client: &Client, pod: &PodRef, service: &str) -> Result<bool, Error> {
    let query = url::form_urlencoded::Serializer::new(String::new())
        .append_pair(
            "labelSelector",
            &format!("kubernetes.io/service-name={service}"),
        )
        .append_pair("resourceVersion", "0")
        .finish();
    let namespace = &pod.namespace;
    let path = format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?{query}");
    let slices: Slices = serde_json::from_slice(&whole(client.get(&path).await?).await?)?;
    let own = pod.uid.to_string();
    let mut endpoints = slices
        .items
        .iter()
        .flat_map(|slice| &slice.endpoints)
        .flatten();
    // The API says to take an unknown state for ready.
    Ok(endpoints.any(|e| e.target_ref.uid != own && e.conditions.ready != Some(false)))
}
