//! What the guest runs, as systemd units and their configuration.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::cluster::options::{self, Runtime};
use crate::cluster::sandbox::HOME;
use crate::image;

pub const NAME: &str = "node2";
/// Keeps off the guest every pod that does not name it.
pub const TAINT: &str = "emulated";
pub const ADDRESS: &str = "10.201.0.2";
pub const GATEWAY: &str = "10.201.0.1";
pub const POD_NETWORK: &str = "10.244.8.0/24";
/// Where the guest has its programs and credentials.
pub const FILES: &str = "/opt/node";

pub fn configure(root: &Path, runtime: Runtime) -> Result<()> {
    let write = |path: &str, text: &str| {
        let path = root.join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        fs::write(path, text)
    };
    for (path, text) in [
        ("/etc/hostname", NAME),
        ("/etc/hosts", "127.0.0.1 localhost\n"),
        ("/etc/machine-id", ""),
        ("/etc/resolv.conf", ""),
        ("/etc/passwd", "root:x:0:0::/root:/bin/sh\n"),
        ("/etc/group", "root:x:0:\n"),
        (
            "/etc/systemd/logind.conf",
            "[Login]\nInhibitDelayMaxSec=90\n",
        ),
        ("/etc/containerd/config.toml", &containerd(runtime)),
        ("/etc/cni/net.d/pods.conflist", &pod_network()),
        (&format!("{FILES}/kubelet.json"), &kubelet()),
    ] {
        write(path, text)?;
    }
    for name in ["ca.crt", "admin.conf", "guest.conf"] {
        let text = fs::read_to_string(Path::new(HOME).join(name))?;
        write(&format!("{FILES}/{name}"), &text.replace(HOME, FILES))?;
    }
    let wanted = root.join("etc/systemd/system/multi-user.target.wants");
    fs::create_dir_all(&wanted)?;
    for (name, unit) in units() {
        let file = format!("{name}.service");
        write(&format!("/etc/systemd/system/{file}"), &unit)?;
        symlink(format!("../{file}"), wanted.join(file))?;
    }
    Ok(())
}

fn units() -> [(&'static str, String); 4] {
    let always = |needs: &str, line: &str| {
        format!(
            "[Unit]\nWants={needs}\nAfter={needs}\n[Service]\nRestart=always\nExecStart={line}\n"
        )
    };
    let addresses = format!(
        "[Service]
        Type=oneshot
        RemainAfterExit=yes
        ExecStart=/sbin/modprobe --all virtio_pci virtio_net
        ExecStart=/sbin/sysctl net.ipv4.ip_forward=1
        ExecStart=/bin/ip link set eth0 up
        ExecStart=/bin/ip address add {ADDRESS}/24 dev eth0
        ExecStart=/bin/ip route add default via {GATEWAY}
        "
    );
    let kubelet = always(
        "addresses.service containerd.service systemd-logind.service",
        &format!(
            "{FILES}/kubelet --config={FILES}/kubelet.json --kubeconfig={FILES}/guest.conf \
             --node-ip={ADDRESS} --register-with-taints={TAINT}=yes:NoSchedule"
        ),
    );
    let proxy =
        format!("{FILES}/kube-proxy --kubeconfig={FILES}/admin.conf --cluster-cidr=10.244.0.0/16");
    let commands = "/bin/sh -c 'exec <>/dev/ttyS1 >&0 2>&0; stty raw -echo; cat | sh'";
    [
        ("addresses", addresses),
        ("kubelet", kubelet),
        ("kube-proxy", always("addresses.service", &proxy)),
        ("commands", always("dbus.service", commands)),
    ]
}

fn containerd(runtime: Runtime) -> String {
    let (pause, runtime) = (image::PAUSE, options::name(runtime));
    format!(
        r#"version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{pause}"
        cni.bin_dir = "/usr/lib/cni"
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = {{ SystemdCgroup = true, BinaryName = "{runtime}" }}
        "#
    )
}

fn pod_network() -> String {
    let addresses =
        json!({"type": "host-local", "subnet": POD_NETWORK, "routes": [{"dst": "0.0.0.0/0"}]});
    let plugins = json!([{"type": "ptp", "ipam": addresses}]);
    json!({"cniVersion": "0.4.0", "name": "pods", "plugins": plugins}).to_string()
}

fn kubelet() -> String {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "systemd",
        "clusterDNS": ["10.96.0.10"],
        "evictionHard": {"memory.available": "1Mi"},
        "shutdownGracePeriod": "90s",
        "shutdownGracePeriodCriticalPods": "20s",
    });
    config.to_string()
}
