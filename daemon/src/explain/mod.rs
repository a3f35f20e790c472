//! `exitwatch explain`: how pods stopped, read back from their Events.

mod args;
mod chart;
mod cluster;
mod error;
mod render;
mod report;
mod target;
#[cfg(test)]
mod tests;
mod text;
mod timeline;
mod traffic;

use std::{
    io::{self, Write},
    process::ExitCode,
};

pub use args::Args;
use args::Output;
use cluster::Cluster;
pub use error::Error;
use report::Report;
use target::Target;
use text::Terminal;

/// Exits 1 when there is nothing to show.
pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let target = Target::parse(&args.target.join("/"))?;
    let cluster = Cluster::connect(&args).await?;
    let mut reports = Report::gather(cluster.events(&target).await?);
    let earlier = reports.len().saturating_sub(args.limit.get());
    reports.drain(..earlier);

    let mut out = io::stdout();
    let written = match args.output {
        Output::Text => write!(out, "{}", render::all(&reports, Terminal::stdout())),
        Output::Json => serde_json::to_writer_pretty(&out, &Listing { pods: &reports })
            .map_err(io::Error::from)
            .and_then(|()| writeln!(out)),
    };
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            return Err(Error::Output(error));
        }
        _ => {}
    }
    if reports.is_empty() {
        eprintln!("{}", cluster.why_nothing(&target).await);
        return Ok(ExitCode::FAILURE);
    }
    if earlier > 0 {
        eprintln!("Earlier pods not shown: {earlier}. Raise --limit to see them.");
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(serde::Serialize)]
struct Listing<'a> {
    pods: &'a [Report],
}
