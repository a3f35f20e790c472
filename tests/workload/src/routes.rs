//! What the listeners answer.
//!
//! | path | answer |
//! | --- | --- |
//! | `/ready`, gRPC health | 200 or 503, as scripts and `--needs` decide |
//! | `/do/SCRIPT` | 200, and the script starts |
//! | `/status/CODE` | that status |
//! | `/slow/MS` | 200, late |
//! | `/redirect/LOCATION` | 302; `/redirect//ready` leads to `/ready` |
//! | `/header/NAME/VALUE` | 200 if the request has that header, else 400 |
//! | `/endless`, `/drip` | 200 and a body with no end, fast or slow |
//! | any other | 200 and the host name |

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::stream;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::time::sleep;

use crate::script::Script;
use crate::{Workload, listeners, process};

type Answer = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub async fn answer(workload: Arc<Workload>, request: Request<Incoming>) -> Result<Answer> {
    let path = request.uri().path().strip_prefix('/').unwrap_or_default();
    let (route, rest) = path.split_once('/').unwrap_or((path, ""));
    match route {
        "ready" => text(if is_ready(&workload).await { 200 } else { 503 }, ""),
        "grpc.health.v1.Health" => {
            // As a real server does. A message that followed its answer would look like a new call.
            request.into_body().collect().await?;
            grpc_health(is_ready(&workload).await)
        }
        "do" => match rest.parse::<Script>() {
            Ok(script) => {
                tokio::spawn(async move {
                    // Lets the answer leave before a script that ends the process.
                    sleep(Duration::from_millis(5)).await;
                    process::or_exit(script.run(&workload).await);
                });
                text(200, "")
            }
            Err(error) => text(400, &format!("{error:#}")),
        },
        "status" => text(rest.parse()?, ""),
        "slow" => {
            sleep(Duration::from_millis(rest.parse()?)).await;
            text(200, "")
        }
        "redirect" => {
            let mut answer = text(302, "")?;
            answer.headers_mut().insert("location", rest.parse()?);
            Ok(answer)
        }
        "header" => {
            let (name, value) = rest.split_once('/').unwrap_or((rest, ""));
            let present = request.headers().get_all(name).iter().any(|v| v == value);
            text(if present { 200 } else { 400 }, "")
        }
        "endless" => Ok(endless(&[b'x'; 16384], Duration::ZERO)),
        "drip" => Ok(endless(b"x", Duration::from_millis(200))),
        _ => text(200, &rustix::system::uname().nodename().to_string_lossy()),
    }
}

async fn is_ready(workload: &Workload) -> bool {
    workload.ready.load(Ordering::Relaxed)
        && match workload.args.needs {
            Some(port) => listeners::accepts(port).await,
            None => true,
        }
}

fn text(status: u16, body: &str) -> Result<Answer> {
    let body = Full::new(Bytes::from(body.to_owned())).boxed_unsync();
    Ok(Response::builder().status(status).body(body)?)
}

fn endless(chunk: &'static [u8], pause: Duration) -> Answer {
    let frames = stream::unfold((), move |()| async move {
        sleep(pause).await;
        Some((Ok(Frame::data(Bytes::from_static(chunk))), ()))
    });
    Response::new(StreamBody::new(frames).boxed_unsync())
}

fn grpc_health(serving: bool) -> Result<Answer> {
    // Uncompressed, two bytes long, field 1: SERVING or NOT_SERVING.
    let message = vec![0, 0, 0, 0, 2, 8, if serving { 1 } else { 2 }];
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static("0"));
    let frames = [Frame::data(message.into()), Frame::trailers(trailers)];
    let body = StreamBody::new(stream::iter(frames.map(Ok))).boxed_unsync();
    let answer = Response::builder().header("content-type", "application/grpc");
    Ok(answer.body(body)?)
}
