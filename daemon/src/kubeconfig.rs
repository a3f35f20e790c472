//! Finds the cluster, and the credentials for it.

use std::path::Path;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::error_chain::with_causes;

/// Reads the file at `path`; else `KUBECONFIG` or `~/.kube/config`. With neither a path nor a
/// context, it falls back on the pod's service account. An error is one line for the user.
pub(crate) async fn load(path: Option<&Path>, context: Option<&str>) -> Result<Config, String> {
    let file = match (path, context) {
        (None, None) => return Config::infer().await.map_err(|error| with_causes(&error)),
        (None, Some(_)) => Kubeconfig::read(),
        (Some(path), _) => Kubeconfig::read_from(path),
    };
    let options = KubeConfigOptions {
        context: context.map(String::from),
        ..KubeConfigOptions::default()
    };
    let file = file.map_err(|error| with_causes(&error))?;
    let config = Config::from_custom_kubeconfig(file, &options).await;
    config.map_err(|error| with_causes(&error))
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
