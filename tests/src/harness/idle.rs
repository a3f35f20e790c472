//! Connections to the workload that have completed one request, and then stay open and silent.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::attempts::Outcome;
use super::cluster::{NODE_ADDRESS, NODE_FILES, block_on};
use super::connection::{Connection, EXACT, assert_ours, connect};

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Http1,
    /// HTTP/1.1, to a port given to `listen_tls`.
    Tls,
    /// In the clear, with prior knowledge.
    Http2,
    /// A health check.
    Grpc,
}

/// The connections close when this is dropped.
pub struct Idle(Vec<Open>);

enum Open {
    Http1(Connection),
    Http2(SendRequest<Full<Bytes>>),
}

/// Returns once each of the `count` connections has had its answer.
#[track_caller]
pub fn idle(address: SocketAddr, protocol: Protocol, count: usize) -> Idle {
    assert_ours(address);
    let mut connections = Vec::new();
    for _ in 0..count {
        match block_on(async { timeout(EXACT.answer, open(address, protocol)).await? }) {
            Ok(connection) => connections.push(connection),
            Err(error) => panic!("{protocol:?} to {address}: {error:#}"),
        }
    }
    Idle(connections)
}

impl Idle {
    /// How many the server has not closed.
    pub fn still_open(&self) -> usize {
        let open = self.0.iter().filter(|connection| match connection {
            Open::Http1(connection) => connection.is_open(),
            Open::Http2(sender) => !sender.is_closed(),
        });
        open.count()
    }
}

async fn open(address: SocketAddr, protocol: Protocol) -> Result<Open> {
    let stream = connect(address, EXACT).await;
    let stream = stream.map_err(|outcome| anyhow!("{outcome:?}"))?;
    match protocol {
        Protocol::Http1 => ask_http1(Connection::over(stream).await).await,
        Protocol::Tls => {
            // The workload serves the node's own certificate.
            let stream = tls()?.connect(NODE_ADDRESS.try_into()?, stream).await?;
            ask_http1(Connection::over(stream).await).await
        }
        Protocol::Http2 => {
            let request = Request::get(format!("http://{address}/"));
            ask_http2(stream, request.body(Full::default())?).await
        }
        Protocol::Grpc => {
            let empty_message = Full::new(Bytes::from_static(&[0; 5]));
            let request = Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
                .header("content-type", "application/grpc")
                .header("te", "trailers");
            ask_http2(stream, request.body(empty_message)?).await
        }
    }
}

async fn ask_http1(mut connection: Connection) -> Result<Open> {
    let outcome = connection.get_and_stay("/", EXACT).await;
    ensure!(outcome == Some(Outcome::Answered(200)), "{outcome:?}");
    Ok(Open::Http1(connection))
}

async fn ask_http2(stream: TcpStream, request: Request<Full<Bytes>>) -> Result<Open> {
    // As real clients do. Otherwise frames held back here would trail the answer.
    stream.set_nodelay(true)?;
    let (mut sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    let answer = sender.send_request(request).await?;
    ensure!(answer.status() == 200, "status {}", answer.status());
    answer.collect().await?;
    Ok(Open::Http2(sender))
}

fn tls() -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    let authority = std::fs::read(format!("{NODE_FILES}/ca.crt"))?;
    roots.add(CertificateDer::from_pem_slice(&authority)?)?;
    #[expect(deprecated, reason = "ring is the provider that the workspace builds")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}
