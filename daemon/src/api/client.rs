//! One HTTP/2 connection to the API server, with kube's configuration, TLS and credentials.
//!
//! kube's own client speaks HTTP/1.1, so each of a burst of patches, and the first after a quiet
//! spell, would wait for a handshake. Here they share the connection that a watch keeps open.

use std::{
    convert::Infallible,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::ready};
use http::{
    HeaderMap, HeaderValue, Method, Request, Response,
    header::{ACCEPT, CONTENT_TYPE, USER_AGENT},
};
use http_body_util::{BodyExt, Full, Limited, combinators::BoxBody};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{
        ConfigExt,
        middleware::{AuthLayer, ExtraHeadersLayer},
    },
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::Error;
use crate::error_chain::with_causes;

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// A connection that has died in silence is dropped after these two together.
const PING_AFTER: Duration = Duration::from_secs(20);
const PONG_WITHIN: Duration = Duration::from_secs(10);
/// How far the server may run ahead of our reading, which bounds what a large list buffers.
const WINDOW: u32 = 1 << 20;
/// Above the largest object that etcd stores, as JSON.
pub(super) const OBJECT_LIMIT: usize = 8 << 20;

pub(super) type Body = BoxBody<Bytes, Infallible>;

/// Reads `kubeconfig` if it is given; else `KUBECONFIG`, `~/.kube/config` or the pod's own token.
pub async fn configuration(kubeconfig: Option<&Path>) -> Result<Config, Error> {
    let Some(path) = kubeconfig else {
        return Config::infer().await.map_err(misconfigured);
    };
    let file = Kubeconfig::read_from(path).map_err(misconfigured)?;
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .map_err(misconfigured)
}

fn misconfigured(error: impl std::error::Error) -> Error {
    Error::Configuration(with_causes(&error))
}

#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    http: legacy::Client<HttpsConnector<HttpConnector>, Body>,
    server: String,
    auth: Option<AuthLayer>,
    impersonation: ExtraHeadersLayer,
    /// Kept ready, so that a patch never waits for a token to be read.
    credentials: Mutex<HeaderMap>,
}

impl Client {
    pub fn new(config: &Config) -> Result<Self, Error> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_WITHIN));
        let tls = config.rustls_client_config().map_err(misconfigured)?;
        let mut connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http();
        if let Some(name) = &config.tls_server_name {
            let name = name.clone().try_into().map_err(misconfigured)?;
            connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let http = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_idle_timeout(None)
            .pool_max_idle_per_host(4)
            .http2_initial_stream_window_size(WINDOW)
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PONG_WITHIN)
            .http2_keep_alive_while_idle(true)
            .build(connector.enable_all_versions().wrap_connector(tcp));
        Ok(Self(Arc::new(Shared {
            http,
            server: config
                .cluster_url
                .to_string()
                .trim_end_matches('/')
                .to_owned(),
            auth: config.auth_layer().map_err(misconfigured)?,
            impersonation: config.extra_headers_layer().map_err(misconfigured)?,
            credentials: Mutex::default(),
        })))
    }

    /// Has kube work out the credentials again, which is when it reads a rotated token.
    pub(super) async fn renew_credentials(&self) -> Result<(), Error> {
        let echo = |request: Request<Body>| ready(Ok::<_, BoxError>(Response::new(request)));
        // Boxed, because rustc cannot prove that an async fn which holds this stack is Send.
        let signed = ServiceBuilder::new()
            .option_layer(self.0.auth.as_ref())
            .layer(&self.0.impersonation)
            .service_fn(echo)
            .oneshot(Request::default())
            .boxed();
        let signed = signed
            .await
            .map_err(|error| Error::Network(format!("no credentials: {}", with_causes(&*error))))?;
        let headers = signed.body().headers().clone();
        *self
            .0
            .credentials
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = headers;
        Ok(())
    }

    pub(super) async fn get(&self, path: &str) -> Result<Incoming, Error> {
        self.renew_credentials().await?;
        self.send(Method::GET, path, "application/json", Body::default())
            .await
    }

    pub(super) async fn post(&self, path: &str, json: Bytes) -> Result<Bytes, Error> {
        self.renew_credentials().await?;
        whole(
            self.send(
                Method::POST,
                path,
                "application/json",
                Full::new(json).boxed(),
            )
            .await?,
        )
        .await
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &'static str,
        body: Body,
    ) -> Result<Incoming, Error> {
        let uri = format!("{}{path}", self.0.server);
        let mut request = Request::builder()
            .method(method)
            .uri(uri)
            .body(body)
            .map_err(Error::network)?;
        let headers = request.headers_mut();
        *headers = self
            .0
            .credentials
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("exitwatch/", env!("CARGO_PKG_VERSION"))),
        );

        let (head, body) = self
            .0
            .http
            .request(request)
            .await
            .map_err(Error::network)?
            .into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(Error::refused(
            head.status,
            &head.headers,
            &whole(body).await.unwrap_or_default(),
        ))
    }
}

/// Reads a reply that holds one object.
pub(super) async fn whole(body: Incoming) -> Result<Bytes, Error> {
    let collected = Limited::new(body, OBJECT_LIMIT).collect().await;
    Ok(collected
        .map_err(|error| Error::Network(with_causes(&*error)))?
        .to_bytes())
}

/// Puts a deadline on a request.
pub(super) async fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(limit, request)
        .await
        .unwrap_or(Err(Error::Timeout))
}
