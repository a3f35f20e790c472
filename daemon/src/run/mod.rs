//! `exitwatch run`: starts each part of the daemon, and ends the process when any of them ends.

mod args;
mod askers;
mod daemon;
mod effects;
mod error;
mod event_loop;
mod health;
mod log;
mod scheduler;

use std::{io, time::Duration};

use tokio::{
    runtime::{self, Handle},
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tracing_subscriber::util::SubscriberInitExt;

pub use self::{args::Args, error::Error};
use self::{daemon::Daemon, effects::Effects, log::Log};
use crate::metrics::{Limits, Metrics};

/// In a node shutdown the daemon is stopped right after the other pods, before their last status
/// has come. It waits this long for what their summaries need.
const SUMMARIES_FOR: Duration = Duration::from_secs(5);
/// How long a stopping daemon goes on with the patches and Events that it has begun.
const DRAIN_FOR: Duration = Duration::from_secs(1);

/// Runs the daemon until SIGTERM or SIGINT. The caller's runtime must be of one thread.
pub async fn run(args: Args) -> Result<(), Error> {
    let metrics = Metrics::new(Limits {
        max_series: args.max_series as usize,
        idle: Duration::from_secs(args.series_idle_seconds.into()),
    });
    let log = Log::new(
        io::stdout(),
        args.log_format,
        args.log_level,
        metrics.clone(),
    )?;
    log.dispatch.clone().init();
    let background = runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("background")
        .enable_all()
        .build()?;
    let result = run_until_stopped(&args, metrics, background.handle()).await;
    background.shutdown_background();
    log.flush();
    result
}

async fn run_until_stopped(
    args: &Args,
    metrics: Metrics,
    background: &Handle,
) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let Daemon {
        mut event_loop,
        mut tasks,
        events,
    } = Daemon::start(args, metrics, background).await?;
    let mut events = background.spawn(events);
    let mut owes_a_summary = event_loop.steps.subscribe();
    let stopped = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(timeout(SUMMARIES_FOR, owes_a_summary.wait_for(|owes| !owes)).await);
    };
    tokio::select! {
        // The event loop comes last: in a flood it uses up the task's budget at every poll.
        biased;
        () = stopped => {}
        Some(ended) = tasks.join_next() => return Err(Error::Died(ended?)),
        _ = &mut events => return Err(Error::Died("the Event publisher".into())),
        Err(error) = event_loop.run() => return Err(error),
    }
    tracing::info!("stopping");
    let Effects {
        mut replies,
        publisher,
        ..
    } = event_loop.effects;
    drop(publisher);
    let drain = async {
        while replies.patches.join_next().await.is_some() {}
        events.await
    };
    if timeout(DRAIN_FOR, drain).await.is_err() {
        tracing::warn!("stopped with requests unanswered");
    }
    Ok(())
}
