//! Why `exitwatch explain` could show nothing.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is none of pod, deployment, statefulset, daemonset, cronjob and job")]
    Kind(String),
    #[error("{0:?} is not a Kubernetes name")]
    Name(String),
    #[error("cannot load a kubeconfig (see --kubeconfig and --context): {0}")]
    Kubeconfig(String),
    #[error("you may not read Events in {0}: ask for `list` on `events` there")]
    Forbidden(String),
    #[error("cannot list Events from {server}: {problem}")]
    Api { server: String, problem: String },
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}
