//! Reads a list as it arrives, an object at a time.
//!
//! The API server's cache ignores `limit` before 1.34, and paging would send every node to etcd.
//! So the list comes whole, and only what is kept of each object stays in memory.

use std::{fmt, io, sync::Arc, thread, time::Duration};

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use super::{
    client::{Client, within},
    error::Error,
    transport::ReplyBody,
    watched::Watched,
};
use crate::core::{Input, Update};

/// A list may be long, but not silent for long.
const CHUNK_WITHIN: Duration = Duration::from_secs(30);
const BEGINS_WITHIN: Duration = Duration::from_secs(30);
/// How much the parser's nice value is raised. It leaves the parser a tenth of a contested core.
pub const NICENESS: i32 = 10;

/// The connection and the runtime that fetch lists.
#[derive(Clone)]
pub struct Lister {
    pub client: Client,
    pub runtime: Handle,
}

pub struct Listed {
    pub version: String,
    pub kept: usize,
    pub input: Input,
}

impl Lister {
    /// None of the work is done on the caller's thread.
    pub(super) async fn list<W: Watched>(
        &self,
        watched: Arc<W>,
        path: String,
    ) -> Result<Listed, Error> {
        let client = self.client.clone();
        let fetch =
            async move { read(watched, within(BEGINS_WITHIN, client.get(&path)).await?).await };
        // Unlike a bare task, it is cancelled with its caller.
        let mut task = JoinSet::new();
        task.spawn_on(fetch, &self.runtime);
        let ended = task.join_next().await.and_then(Result::ok);
        ended.unwrap_or_else(|| Err(Error::Network("the list was cut short".into())))
    }
}

async fn read<W: Watched>(watched: Arc<W>, mut body: ReplyBody) -> Result<Listed, Error> {
    let (chunks, receiver) = mpsc::channel(4);
    let (done, parsed) = oneshot::channel();
    // Not a pooled thread, which would keep the low priority for its next job.
    thread::Builder::new()
        .name("list".into())
        .spawn(move || drop(done.send(parse(&*watched, receiver))))
        .map_err(serde_json::Error::io)?;
    while let Some(chunk) = within(CHUNK_WITHIN, next_chunk(&mut body)).await? {
        if chunks.send(chunk).await.is_err() {
            break;
        }
    }
    drop(chunks);
    Ok(parsed.await.map_err(Error::network)??)
}

fn parse<W: Watched>(watched: &W, receiver: mpsc::Receiver<Bytes>) -> serde_json::Result<Listed> {
    // On Linux, this applies to the calling thread alone.
    if let Err(error) = rustix::process::nice(NICENESS) {
        tracing::debug!(%error, "cannot lower the list parser's priority");
    }
    let reader = io::BufReader::new(Chunks {
        receiver,
        current: Bytes::new(),
    });
    serde_json::Deserializer::from_reader(reader).deserialize_map(Envelope(watched))
}

pub async fn next_chunk(body: &mut ReplyBody) -> Result<Option<Bytes>, Error> {
    let frame = body.frame().await.transpose().map_err(Error::network)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

struct Chunks {
    receiver: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl io::Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(next) = self.receiver.blocking_recv() else {
                return Ok(0);
            };
            self.current = next;
        }
        (&mut self.current).reader().read(buffer)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Versioned {
    pub resource_version: String,
}

struct Envelope<'a, W>(&'a W);

impl<'de, W: Watched> Visitor<'de> for Envelope<'_, W> {
    type Value = Listed;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a list of {}", W::RESOURCE)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Listed, A::Error> {
        let (mut version, mut items) = (None, None);
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "metadata" => version = Some(map.next_value::<Versioned>()?.resource_version),
                "items" => items = Some(map.next_value_seed(Items(self.0))?),
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        // Taking some other reply for an empty list would make every object look deleted.
        let items: Vec<_> = items.ok_or_else(|| serde::de::Error::missing_field("items"))?;
        Ok(Listed {
            version: version.unwrap_or_default(),
            kept: items.len(),
            input: W::input(Update::Listed(items)),
        })
    }
}

struct Items<'a, W>(&'a W);

impl<'de, W: Watched> DeserializeSeed<'de> for Items<'_, W> {
    type Value = Vec<(W::Key, W::Value)>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de, W: Watched> Visitor<'de> for Items<'_, W> {
    type Value = Vec<(W::Key, W::Value)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(W::RESOURCE)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut objects: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(object) = objects.next_element()? {
            if let (key, Some(value)) = self.0.read(object) {
                items.push((key, value));
            }
        }
        Ok(items)
    }
}
