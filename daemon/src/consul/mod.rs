//! Asks Consul whether it still lists a pod whose containers have exited. It only reads.

mod client;
mod instance;
mod removal;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, io, net::IpAddr, path::PathBuf, time::Duration};

use serde::Deserialize;

use crate::model::PodRef;
pub use crate::model::Registration;
use client::Client;
use instance::Instance;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Consul")]
#[group(id = "consul")]
pub struct Args {
    /// Check that Consul, at this URL, drops each pod after its last exit [default: off]
    #[arg(long, env = "EXITWATCH_CONSUL_ADDRESS", value_name = "URL")]
    consul_address: Option<String>,
    /// Where pods are registered
    #[arg(long, env = "EXITWATCH_CONSUL_API", default_value = "agent")]
    consul_api: Api,
    /// An ACL token with service:read and node:read; read anew for each query
    #[arg(long, env = "EXITWATCH_CONSUL_TOKEN_FILE", value_name = "FILE")]
    consul_token_file: Option<PathBuf>,
    /// The CA certificates, as PEM, for an https address
    #[arg(long, env = "EXITWATCH_CONSUL_CA_FILE", value_name = "FILE")]
    consul_ca_file: Option<PathBuf>,
    /// How long after a pod's last exit Consul must have dropped it
    #[arg(long, env = "EXITWATCH_CONSUL_DELAY_SECONDS", value_name = "SECONDS")]
    #[arg(default_value_t = 30, value_parser = clap::value_parser!(u64).range(0..=3600))]
    consul_delay_seconds: u64,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Api {
    /// With this node's agent
    Agent,
    /// In the servers' catalog, under NODE-virtual or NODE
    Catalog,
}

impl Args {
    /// How long after a pod's last exit to ask; `None` when the check is off.
    pub fn delay(&self) -> Option<Duration> {
        let delay = Duration::from_secs(self.consul_delay_seconds);
        self.address().map(|_| delay)
    }

    fn address(&self) -> Option<&str> {
        let address = self.consul_address.as_deref().map(str::trim);
        address.filter(|address| !address.is_empty())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--consul-address {0}; give a URL such as http://127.0.0.1:8500")]
    Address(String),
    #[error("--consul-ca-file {path}: {problem}")]
    CaFile { path: PathBuf, problem: String },
    #[error("cannot set up TLS for Consul ({0}); give --consul-ca-file")]
    Tls(String),
    #[error("--consul-token-file {path}: {source}")]
    TokenFile { path: PathBuf, source: io::Error },
    #[error("cannot reach Consul: {0}")]
    Unreachable(String),
    #[error("Consul did not answer in {0:?}")]
    Timeout(Duration),
    #[error(
        "Consul refuses to list its services: give a valid token with service:read and node:read"
    )]
    Denied,
    #[error("Consul answered {0}")]
    Status(http::StatusCode),
    #[error("cannot read Consul's reply: {0}")]
    Reply(String),
}

#[derive(Clone)]
pub struct Consul {
    client: Client,
    api: Api,
    node_name: String,
}

/// The reply of `/v1/catalog/node-services/NODE`, with nulls for an unknown node.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeServices {
    node: Option<Node>,
    services: Option<Vec<Instance>>,
}

#[derive(Deserialize)]
struct Node {
    /// Empty unless an agent runs there.
    #[serde(rename = "ID", default)]
    id: String,
    #[serde(rename = "Address", default)]
    address: String,
}

impl Consul {
    /// `None` when the check is off.
    pub fn new(args: &Args, node_name: &str) -> Result<Option<Self>, Error> {
        let Some(address) = args.address() else {
            return Ok(None);
        };
        let (ca, token) = (&args.consul_ca_file, &args.consul_token_file);
        Ok(Some(Self {
            client: Client::new(address, ca.as_deref(), token.clone())?,
            api: args.consul_api,
            node_name: node_name.into(),
        }))
    }

    /// The instances of this pod. Those without its UID go by its name or address, so the caller
    /// must leave out any of `ips` that a newer pod holds, and not ask once the name is reused.
    pub async fn registrations(
        &self,
        pod: &PodRef,
        ips: &[IpAddr],
    ) -> Result<Vec<Registration>, Error> {
        let is_ours = |instance: &Instance| instance.belongs_to(pod, ips);
        let base = self.client.base();
        if let Api::Agent = self.api {
            let reply = self.client.get(&["agent", "services"]).await?;
            let all: BTreeMap<String, Instance> = reply.json()?;
            reply.refuse_hidden(all.is_empty())?;
            let ours = all.into_values().filter(is_ours);
            let register = |i: Instance| i.registration(removal::from_agent(base, &i.id));
            return Ok(ours.map(register).collect());
        }
        let mut found = Vec::new();
        for name in [
            format!("{}-virtual", self.node_name),
            self.node_name.clone(),
        ] {
            let reply = self
                .client
                .get(&["catalog", "node-services", &name])
                .await?;
            let listed: Option<NodeServices> = reply.json()?;
            let (node, all) = listed.map_or((None, None), |l| (l.node, l.services));
            let all = all.unwrap_or_default();
            reply.refuse_hidden(all.is_empty() && found.is_empty())?;
            // An agent would put back what is removed from the catalog behind its back.
            let agent = node.filter(|node| !node.id.is_empty());
            let agent = agent.and_then(|node| removal::agent_url(base, &node.address));
            found.extend(all.into_iter().filter(is_ours).map(|instance| {
                let (id, token) = (&instance.id, self.client.has_token());
                instance.registration(match &agent {
                    Some(agent) => removal::from_agent(agent, id),
                    None => removal::from_catalog(base, &name, id, token),
                })
            }));
        }
        Ok(found)
    }
}
