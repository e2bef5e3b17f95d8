//! Several nodes on one PostgreSQL.

mod database;
mod failover;
mod forwarding;
mod gateway;
mod indexes;
mod partitions;
mod upgrades;

use futures_util::future::join_all;
use sqlx::{Connection, PgConnection};

use crate::harness::Server;

/// They start together, as replicas do.
async fn nodes<const N: usize>(db: &str, flags: &[&str]) -> [Server; N] {
    let started = join_all((0..N).map(|_| Server::start_with(db, flags))).await;
    started.try_into().unwrap_or_else(|_| unreachable!())
}

/// The roles whose names start with `prefix`, each as the index of its node.
async fn owners(db: &str, prefix: &str, nodes: &[Server]) -> Vec<usize> {
    let held = "SELECT address FROM leat.roles JOIN leat.nodes ON id = owner WHERE starts_with(name, $1)";
    let mut connection = PgConnection::connect(db).await.unwrap();
    let addresses: Vec<String> =
        sqlx::query_scalar(held).bind(prefix).fetch_all(&mut connection).await.unwrap();
    let index =
        |address: &String| nodes.iter().position(|node| node.address().to_string() == *address).unwrap();
    addresses.iter().map(index).collect()
}

/// Puts the node that has the role first.
async fn owner_first(db: &str, prefix: &str, nodes: &mut [Server]) {
    let mut owner = None;
    let is_held = async || {
        owner = owners(db, prefix, nodes).await.pop();
        owner.is_some()
    };
    crate::harness::eventually("the role is held", is_held).await;
    nodes.swap(0, owner.unwrap());
}
