//! One HTTP/2 connection to the API server, with kube's TLS settings.
//!
//! kube's own client speaks HTTP/1.1, so each of a burst of patches, and the first after a quiet
//! spell, would wait for a handshake. Here they share the connection that a watch keeps open.

use std::{convert::Infallible, io, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, combinators::BoxBody};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Config, client::ConfigExt};
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::error::Error;

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// A connection that has died in silence is dropped after these two together.
const PING_AFTER: Duration = Duration::from_secs(20);
const PONG_WITHIN: Duration = Duration::from_secs(10);
/// How far the server may run ahead of our reading, which bounds what a large list buffers.
const WINDOW: u32 = 1 << 20;

pub type RequestBody = BoxBody<Bytes, Infallible>;
pub type ReplyBody = BoxBody<Bytes, io::Error>;
/// Called on the requester's own task, where `kube::Client` would queue for a worker.
pub type Transport = BoxCloneSyncService<Request<RequestBody>, Response<ReplyBody>, BoxError>;

/// It connects at its first request, and that request's runtime then drives the connection.
pub fn http2(config: &Config) -> Result<Transport, Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_WITHIN));
    let tls = config
        .rustls_client_config()
        .map_err(Error::configuration)?;
    let mut connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = name.clone().try_into().map_err(Error::configuration)?;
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

    let boxed = |body: Incoming| body.map_err(io::Error::other).boxed();
    Ok(Transport::new(
        http.map_response(move |reply| reply.map(boxed))
            .map_err(BoxError::from),
    ))
}
