//! The flags of `exitwatch explain`.

use std::{num::NonZeroUsize, path::PathBuf};

const EXAMPLES: &str = "\
Examples:
  exitwatch explain web-7d4b9c6f5-x2x9k -n shop
  exitwatch explain deployment/web --limit 3
  exitwatch explain job/report -o json

Linked as kubectl-exitwatch on your PATH, it also runs as `kubectl exitwatch explain`.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// POD, or TYPE/NAME for a deployment, statefulset, daemonset, cronjob or job
    #[arg(value_name = "POD|TYPE/NAME", required = true, num_args = 1..=2)]
    pub(super) target: Vec<String>,
    /// The pod's namespace [default: the context's]
    #[arg(short, long, env = "EXITWATCH_NAMESPACE")]
    pub(super) namespace: Option<String>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, env = "EXITWATCH_CONTEXT")]
    pub(super) context: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, env = "EXITWATCH_KUBECONFIG", value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// The output format
    #[arg(short, long, env = "EXITWATCH_OUTPUT", default_value = "text")]
    pub(super) output: Output,
    /// Show at most this many pods, the latest ones
    #[arg(long, env = "EXITWATCH_LIMIT", value_name = "N", default_value = "5")]
    pub(super) limit: NonZeroUsize,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(super) enum Output {
    Text,
    Json,
}
