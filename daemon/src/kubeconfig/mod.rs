//! Finds the cluster, the credentials for it and the way to it, as kubectl does.

mod connection;
mod proxy;

use std::{env, path::Path};

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

pub(crate) use self::{connection::client, proxy::route};
#[cfg(target_os = "linux")]
pub(crate) use self::{connection::http_client, proxy::unused_in_cluster};
use crate::error_chain::with_causes;

/// Reads the file at `path`; else `KUBECONFIG` or `~/.kube/config`. With neither a path nor a
/// context, it falls back on the pod's service account. An error is one line for the user.
pub(crate) async fn load(path: Option<&Path>, context: Option<&str>) -> Result<Config, String> {
    let problem = match from_files(path, context).await {
        Ok(config) => return Ok(config),
        Err(problem) => problem,
    };
    match (path, context) {
        (None, None) => Config::incluster().map_err(|_| problem),
        _ => Err(problem),
    }
}

async fn from_files(path: Option<&Path>, context: Option<&str>) -> Result<Config, String> {
    let file = path.map_or_else(listed_files, Kubeconfig::read_from);
    let file = file.map_err(|error| with_causes(&error))?;
    let own_proxy = proxy::named_in(&file, context);
    let options = KubeConfigOptions {
        context: context.map(String::from),
        ..KubeConfigOptions::default()
    };
    let config = Config::from_custom_kubeconfig(file, &options).await;
    let mut config = config.map_err(|error| with_causes(&error))?;
    config.proxy_url = proxy::choose(own_proxy, &config.cluster_url, |name| env::var(name).ok())?;
    Ok(config)
}

/// kubectl passes over the files in `KUBECONFIG` that do not exist.
fn listed_files() -> Result<Kubeconfig, KubeconfigError> {
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    let files = env::split_paths(&list).filter(|path| path.exists());
    let merged = files
        .map(Kubeconfig::read_from)
        .reduce(|merged, next| merged?.merge(next?));
    // With none left, this reads the default file or names the first that is missing.
    merged.unwrap_or_else(Kubeconfig::read)
}

#[cfg(test)]
mod tests {
    use super::load;

    const TWO_CONTEXTS: &str = "
clusters: [{name: c, cluster: {server: 'https://cluster.test'}}]
users: [{name: u, user: {}}]
contexts:
  - {name: first, context: {cluster: c, user: u, namespace: shop}}
  - {name: second, context: {cluster: c, user: u, namespace: bank}}
current-context: first
";

    #[tokio::test]
    async fn the_context_is_the_current_one_or_the_one_asked_for() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, TWO_CONTEXTS).unwrap();
        let namespace = async |context| {
            let config = load(Some(file.path()), context).await;
            config.map(|config| config.default_namespace)
        };
        assert_eq!(namespace(None).await.unwrap(), "shop");
        assert_eq!(namespace(Some("second")).await.unwrap(), "bank");
        let error = namespace(Some("absent")).await.unwrap_err();
        assert!(error.contains("absent"), "{error}");
    }
}
