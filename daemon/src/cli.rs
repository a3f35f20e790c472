//! The command line.

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::{check, explain, run};

const EXAMPLES: &str = "\
Examples:
  exitwatch explain -n shop web-7d9c6b5f4-x2x7q   How that pod stopped, even if it is gone
  exitwatch explain deployment/web                The latest shutdowns of a workload
  exitwatch check                                 What works on this node, and how to fix the rest

Every flag can also be set by the EXITWATCH_* variable that its help names.";

const COMPLETION_EXAMPLES: &str = "\
Examples:
  source <(exitwatch completions bash)
  exitwatch completions zsh > \"${fpath[1]}/_exitwatch\"
  exitwatch completions fish > ~/.config/fish/completions/exitwatch.fish";

#[derive(Parser)]
#[command(name = "exitwatch", version, about, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon on this node
    Run(run::Args),
    /// Show what works on this node and cluster, and how to fix what does not
    Check(check::Args),
    /// Draw how a pod stopped, with each fault and its fix
    Explain(explain::Args),
    /// Print a shell's completion script
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions { shell: Shell },
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    execute(Cli::parse().command).unwrap_or_else(|error| {
        // With standard error closed there is nobody to tell.
        let _ = writeln!(io::stderr(), "error: {error}");
        ExitCode::FAILURE
    })
}

fn execute(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Run(args) => run::run(args).await?,
            Command::Check(args) => return Ok(check::run(args).await?),
            Command::Explain(args) => return Ok(explain::run(args).await?),
            Command::Completions { shell } => {
                // clap_complete panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "exitwatch", &mut script);
                io::stdout().write_all(&script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    });
    // A scan or a name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_has_its_variable() {
        let cli = Cli::command();
        let flags: Vec<_> = cli
            .get_subcommands()
            .flat_map(|command| command.get_opts())
            .collect();
        assert!(flags.len() > 20);
        for flag in flags {
            let variable = flag
                .get_long()
                .map(|long| format!("EXITWATCH_{}", long.replace('-', "_").to_uppercase()));
            assert_eq!(
                flag.get_env().and_then(|name| name.to_str()),
                variable.as_deref()
            );
        }
        cli.debug_assert();
    }
}
