//! `leat node`.

use clap::{Args, Subcommand};
use leat_client::{NodeInfo, NodeRole};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;
use crate::output::{Format, Output};
use crate::table::Column::Text;
use crate::table::{self, count, or_nothing};

#[derive(Args)]
pub struct Nodes {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show the nodes with their roles
    List(Format),
}

impl Nodes {
    pub(crate) async fn run(self, output: &mut Output) -> Result<()> {
        let Command::List(format) = self.command;
        let nodes = self.connection.open().await?.nodes().await?;
        if format.json {
            return nodes.iter().try_for_each(|node| output.json(&node_json(node)));
        }
        let row =
            |node: &NodeInfo| [node.address.clone(), state(node).into(), node.id.to_string(), roles(node)];
        output.line(table::list(
            [Text("ADDRESS"), Text("STATE"), Text("ID"), Text("ROLES")],
            nodes.iter().map(row),
        ))
    }
}

fn state(node: &NodeInfo) -> &'static str {
    match (node.alive, node.withdrawn) {
        (false, _) => "silent",
        (true, true) => "withdrawn",
        (true, false) => "alive",
    }
}

/// Such as "group (12), scavenger, writer".
fn roles(node: &NodeInfo) -> String {
    let kinds = node.roles.chunk_by(|a, b| a.kind == b.kind).map(|alike| match alike {
        [only] => only.kind.clone(),
        _ => format!("{} ({})", alike[0].kind, count(alike.len() as u64)),
    });
    or_nothing(Some(kinds.collect::<Vec<_>>().join(", ")).filter(|kinds| !kinds.is_empty()))
}

fn node_json(node: &NodeInfo) -> Value {
    let role = |role: &NodeRole| json!({ "kind": role.kind, "name": Some(&role.name).filter(|name| !name.is_empty()) });
    json!({
        "id": node.id.to_string(),
        "address": node.address,
        "state": state(node),
        "answering": node.answering,
        "roles": node.roles.iter().map(role).collect::<Vec<_>>(),
    })
}
