//! Keys, certificates and kubeconfigs, made afresh in the working folder for each node.

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::sandbox::HOME;
use super::{ADDRESS, NAME, guest};
use crate::shell::CommandExt;

pub const ADMIN_KUBECONFIG: &str = "/run/node/admin.conf";

pub fn create() -> Result<()> {
    let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30";
    openssl(&format!(
        "{certificate} -keyout ca.key -out ca.crt -subj /CN=test-ca"
    ))?;
    openssl(&format!(
        "{certificate} -keyout tls.key -out tls.crt -subj /CN=kube-apiserver \
         -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
         -addext subjectAltName=IP:{ADDRESS},IP:127.0.0.1,IP:10.96.0.1,DNS:kubernetes.default.svc"
    ))?;
    openssl("ecparam -name prime256v1 -genkey -noout -out sa.key")?;

    // Fixed tokens will do: the server can be reached from the node's own network alone.
    let tokens = [
        "admin,admin,1,system:masters".to_owned(),
        format!("kubelet,system:node:{NAME},2,system:nodes"),
        format!("guest,system:node:{},3,system:nodes", guest::NAME),
    ];
    fs::write("tokens.csv", tokens.join("\n"))?;
    for user in ["admin", "kubelet", "guest"] {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "users": [{"name": user, "user": {"token": user}}],
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://{ADDRESS}:6443"),
                "certificate-authority": format!("{HOME}/ca.crt"),
            }}],
        });
        let path = format!("{user}.conf");
        fs::write(&path, config.to_string())?;
        rustix::fs::chmod(&path, rustix::fs::Mode::from_raw_mode(0o600))?;
    }
    Ok(())
}

fn openssl(line: &str) -> Result<()> {
    let words = line.split_whitespace();
    Command::new("openssl").args(words).read().map(drop)
}
