//! The commands of `leat` that talk to a server. They know it only through `leat-client`.
//!
//! Data goes to stdout and advice to stderr. Writing blocks, which is how a slow pipe slows a command. So a command
//! must not run on a runtime worker, since the workers keep the connection alive. `#[tokio::main]` meets that need.

mod append;
mod bench;
mod confirm;
mod connection;
mod failure;
mod group;
mod index;
mod interrupt;
mod line;
mod listing;
pub mod load;
mod node;
mod output;
mod password;
mod pipe;
mod projection;
mod read;
mod scavenge;
mod search;
mod signals;
mod stream;
mod table;
mod usage;
mod user;
mod values;

use std::process::ExitCode;

use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;
use leat_client::Client;

use self::failure::Result;
use self::output::Output;
pub use self::output::{printable, progress};
pub use self::signals::{StopSignal, StopSignals};
pub use self::usage::parse;
pub use self::values::{only_line, positive_duration};

#[derive(Subcommand)]
pub enum Command {
    /// Store events, from JSON Lines or from flags
    Append(append::Append),
    /// Print the events of a stream, an index or the whole log
    Read(read::Read),
    /// Print events as they are stored
    Tail(read::Tail),
    /// List, inspect, delete and erase streams
    Stream(stream::Streams),
    /// List the categories of streams
    Category(listing::Counts),
    /// List the types of events
    Type(listing::Counts),
    /// Manage and consume consumer groups
    Group(group::Groups),
    /// Manage user-defined indexes
    Index(index::Indexes),
    /// Manage projections: scripts that fold events into states, and emit events
    Projection(projection::Projections),
    /// Manage the users of a server that has a certificate
    User(user::Users),
    /// Remove the events that deletion and retention have hidden
    Scavenge(scavenge::Scavenge),
    /// List the nodes that share the database
    Node(node::Nodes),
    /// Put load on a server, and measure it
    Bench(bench::Bench),
    /// Print a script that completes these commands in a shell
    Completions { shell: Shell },
}

impl Command {
    /// `Program` is the whole command line, of which these commands are a part.
    pub async fn run<Program: CommandFactory>(self) -> ExitCode {
        let mut output = Output::new();
        let outcome = match self {
            Self::Append(append) => append.run(&mut output).await,
            Self::Read(read) => read.run(&mut output).await,
            Self::Tail(tail) => tail.run(&mut output).await,
            Self::Stream(streams) => streams.run(&mut output).await,
            Self::Category(counts) => counts.run("categories", Client::categories, &mut output).await,
            Self::Type(counts) => counts.run("event types", Client::event_types, &mut output).await,
            Self::Group(groups) => groups.run(&mut output).await,
            Self::Index(indexes) => indexes.run(&mut output).await,
            Self::Projection(projections) => projections.run(&mut output).await,
            Self::User(users) => users.run(&mut output).await,
            Self::Scavenge(scavenge) => scavenge.run(&mut output).await,
            Self::Node(nodes) => nodes.run(&mut output).await,
            Self::Bench(bench) => bench.run(&mut output).await,
            Self::Completions { shell } => completions(shell, Program::command(), &mut output),
        };
        outcome.and(output.flush()).map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
    }
}

fn completions(shell: Shell, mut program: clap::Command, output: &mut Output) -> Result<()> {
    // The generator panics if its writer fails, as a closed pipe does.
    let (name, mut script) = (program.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut program, name, &mut script);
    output.line(String::from_utf8_lossy(&script).trim_end())
}
