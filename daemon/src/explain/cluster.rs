//! Reads the cluster with the user's own credentials.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{Api, Client, api::ListParams};
use tokio::time::timeout;

use super::{
    args::Args,
    error::Error,
    target::{Target, checked_name},
};
use crate::{
    error_chain::with_causes,
    kubeconfig,
    model::{REPORTING_CONTROLLER, text::printable},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE: u32 = 500;

pub struct Cluster {
    client: Client,
    server: String,
    namespace: String,
}

impl Cluster {
    pub async fn connect(args: &Args) -> Result<Self, Error> {
        let config = kubeconfig::load(args.kubeconfig.as_deref(), args.context.as_deref()).await;
        let config = config.map_err(Error::Kubeconfig)?;
        let unusable = |error| Error::Kubeconfig(with_causes(&error));
        let namespace = args.namespace.as_ref().filter(|name| !name.is_empty());
        Ok(Self {
            namespace: checked_name(namespace.unwrap_or(&config.default_namespace))?,
            server: config.cluster_url.to_string(),
            client: Client::try_from(config).map_err(unusable)?,
        })
    }

    /// Through the core API, which the built-in `view` role may read and can filter by reporter.
    pub async fn events(&self, target: &Target) -> Result<Vec<Event>, Error> {
        let api = Api::<Event>::namespaced(self.client.clone(), &self.namespace);
        let mut fields = format!("reportingComponent={REPORTING_CONTROLLER}");
        if let Some(pod) = target.pod() {
            fields += &format!(",involvedObject.name={pod}");
        }
        let mut params = ListParams::default().fields(&fields).limit(PAGE);
        let mut events = Vec::new();
        loop {
            let page = match timeout(REQUEST_TIMEOUT, api.list(&params)).await {
                Ok(Ok(page)) => page,
                Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                    return Err(Error::Forbidden(self.namespace.clone()));
                }
                Ok(Err(kube::Error::Api(status))) => return Err(self.failed(&status.message)),
                Ok(Err(error)) => return Err(self.failed(&with_causes(&error))),
                Err(_) => return Err(self.failed(&format!("no answer in {REQUEST_TIMEOUT:?}"))),
            };
            events.extend(page.items.into_iter().filter(|event| target.covers(event)));
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(events),
            }
        }
    }

    fn failed(&self, problem: &str) -> Error {
        Error::Api {
            server: self.server.clone(),
            problem: printable(problem),
        }
    }

    pub async fn why_nothing(&self, target: &Target) -> String {
        let pod = self.pod(target).await;
        let status = pod.as_ref().and_then(|pod| pod.status.as_ref());
        let phase = status.and_then(|status| status.phase.as_deref());
        let why = match (&pod, phase) {
            (None, _) | (_, Some("Succeeded" | "Failed")) => {
                "Check the name and the namespace (-n). Other possible causes:
  - no pod has stopped yet, or it had no Service port, sidecar or finding, and so left no timeline
  - its Events have expired, by default after an hour; the daemon's log keeps each timeline
  - exitwatch did not run on its node, excludes its namespace, or was told to ignore the pod"
            }
            (Some(pod), _) if pod.metadata.deletion_timestamp.is_some() => {
                "The pod is still stopping: its timeline comes when its last container has exited."
            }
            _ => "The pod has not stopped yet, and nothing was found wrong with it so far.",
        };
        let namespace = &self.namespace;
        format!("No exitwatch Events for {target} in namespace {namespace}. {why}")
    }

    /// Only a hint, so a user who may not read pods loses nothing else.
    async fn pod(&self, target: &Target) -> Option<Pod> {
        let api = Api::namespaced(self.client.clone(), &self.namespace);
        let reply = timeout(REQUEST_TIMEOUT, api.get(target.pod()?)).await;
        reply.ok()?.ok()
    }
}
