use super::pods::metadata;
use crate::catalog::Catalog;

#[test]
fn a_port_is_intercepted_only_where_the_pod_leaves_no_doubt() {
    let catalog = Catalog::builtin().unwrap();
    let include = "a:traffic.sidecar.istio.io/includeInboundPorts";
    let exclude = "a:traffic.sidecar.istio.io/excludeInboundPorts";
    let skip = "a:config.linkerd.io/skip-inbound-ports";
    let (istio, linkerd) = ("istio-proxy", "linkerd-proxy");
    for (name, key, value, port, expected) in [
        (istio, "a:other", "", 8080, true),
        (istio, "a:other", "", 15021, false),
        (istio, include, "*", 8080, true),
        (istio, include, "80, 8080", 8080, true),
        (istio, include, "80", 8080, false),
        (istio, include, "", 8080, false),
        (istio, exclude, "", 8080, true),
        (istio, exclude, "80", 8080, true),
        (istio, exclude, "80,8080", 8080, false),
        (istio, exclude, "http", 8080, false),
        (
            istio,
            "a:sidecar.istio.io/interceptionMode",
            "NONE",
            80,
            false,
        ),
        (
            istio,
            "a:sidecar.istio.io/interceptionMode",
            "TPROXY",
            80,
            true,
        ),
        (
            istio,
            "a:inject.istio.io/templates",
            "grpc-agent",
            80,
            false,
        ),
        (istio, "l:sidecar.istio.io/inject", "false", 80, false),
        (linkerd, skip, "8000-8100", 8080, false),
        (linkerd, skip, "8000-8100", 8101, true),
        (linkerd, skip, "8100-8000", 80, false),
        (linkerd, skip, "99999", 80, false),
        ("cloud-sql-proxy", "a:other", "", 8080, false),
    ] {
        let mut metadata = metadata(&format!("{key}={value}"));
        metadata
            .annotations
            .retain(|k, _| catalog.reads_annotation(k));
        let sidecar = catalog.identify(name, "").unwrap();
        let found = sidecar.intercepts(&metadata, port);
        assert_eq!(found, expected, "{name} {key}={value} {port}");
    }
}

/// Whether port 8080 is intercepted, once the annotations that the catalog does not read are dropped.
fn intercepts(container: &str, on_pod: &str) -> bool {
    let catalog = Catalog::builtin().unwrap();
    let mut pod = metadata(on_pod);
    pod.annotations.retain(|k, _| catalog.reads_annotation(k));
    catalog
        .identify(container, "")
        .unwrap()
        .intercepts(&pod, 8080)
}

#[test]
fn consul_intercepts_only_where_its_injector_says_so() {
    for (annotations, expected) in [
        ("", false),
        ("transparent-proxy=true", false),
        ("transparent-proxy-status=enabled", true),
        ("transparent-proxy-status=complete", true),
        ("transparent-proxy-status=waiting", false),
        ("ON;transparent-proxy=false", false),
        ("ON;gateway-kind=mesh-gateway", false),
        ("ON;transparent-proxy-exclude-inbound-ports=80", true),
        ("ON;transparent-proxy-exclude-inbound-ports=80,8080", false),
        (
            "ON;transparent-proxy-exclude-inbound-ports=8000:8100",
            false,
        ),
        ("ON;prometheus-scrape-port=8080", false),
    ] {
        let annotations = annotations.replace("ON", "transparent-proxy-status=enabled");
        let pairs = annotations.split_terminator(';');
        let on_pod: Vec<_> = pairs
            .map(|p| format!("a:consul.hashicorp.com/{p}"))
            .collect();
        let found = intercepts("consul-dataplane", &on_pod.join(";"));
        assert_eq!(found, expected, "{annotations}");
    }
}

#[test]
fn kuma_intercepts_only_where_its_injector_says_so() {
    assert!(!intercepts("kuma-sidecar", ""));
    for (other, expected) in [
        ("", true),
        ("a:kuma.io/gateway=disabled", true),
        ("a:kuma.io/gateway=enabled", false),
        ("l:kuma.io/gateway=enabled", false),
        ("a:traffic.kuma.io/exclude-inbound-ports=80", true),
        ("a:traffic.kuma.io/exclude-inbound-ports=8080", false),
        ("a:traffic.kuma.io/exclude-inbound-ips=10.0.0.0/8", false),
        ("a:traffic.kuma.io/transparent-proxy-config={}", false),
        (
            "a:traffic.kuma.io/transparent-proxy-configmap-name=x",
            false,
        ),
    ] {
        let on_pod = format!("a:kuma.io/transparent-proxying=enabled;{other}");
        assert_eq!(intercepts("kuma-sidecar", &on_pod), expected, "{other}");
    }
}

#[test]
fn istios_label_overrides_its_annotation() {
    let (label, annotation) = ("l:sidecar.istio.io/inject", "a:sidecar.istio.io/inject");
    let istio = |on_pod: String| intercepts("istio-proxy", &on_pod);
    assert!(!istio(format!("{annotation}=false")));
    assert!(istio(format!("{annotation}=false;{label}=true")));
    assert!(!istio(format!("{annotation}=true;{label}=false")));
}

#[test]
fn a_sidecars_own_ports_differ_from_those_that_it_forwards() {
    let catalog = Catalog::builtin().unwrap();
    for (container, own, forwarded) in [
        ("daprd", &[3500, 50001][..], &[50002][..]),
        ("queue-proxy", &[8022], &[8012, 8013, 8112]),
        ("istio-proxy", &[], &[]),
    ] {
        let sidecar = catalog.identify(container, "").unwrap();
        for port in 1..=u16::MAX {
            assert_eq!(sidecar.owns_port(port), own.contains(&port));
            assert_eq!(sidecar.forwards_port(port), forwarded.contains(&port));
        }
    }
}
