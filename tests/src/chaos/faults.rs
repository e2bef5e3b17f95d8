//! The nodes and their database, and what is done to them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use leat_testkit::Cluster;
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::harness::{Proxy, Server};
use crate::postgres_faults::until_readiness_is;

pub const NODES: usize = 3;
/// Lets some faults end within a lease, and some after it.
const LASTS_MS_MAX: u64 = 5_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Freeze,
    Terminate,
    CutClients,
    CutDatabase,
    SilenceDatabase,
    /// The other nodes cannot reach this one, for so long that it withdraws.
    Isolate,
    /// No node reaches another.
    Partition,
    /// The log jumps, as after a switchover, which makes it sparse.
    Jump,
    /// Last, so that it is healed first: a node does not start without its database.
    CrashDatabase,
}

pub const FAULTS: [Fault; 10] = {
    use Fault::*;
    [
        Kill,
        Freeze,
        Terminate,
        CutClients,
        CutDatabase,
        SilenceDatabase,
        Isolate,
        Partition,
        Jump,
        CrashDatabase,
    ]
};

struct Node {
    server: Server,
    from_clients: Proxy,
    from_nodes: Proxy,
    to_database: Proxy,
}

pub struct Deployment {
    nodes: Vec<Node>,
    database: Cluster,
}

impl Deployment {
    pub async fn start(flags: &[&str]) -> Self {
        let (database, mut nodes) = (Cluster::create(&[]).unwrap(), Vec::new());
        for _ in 0..NODES {
            let to_database = Proxy::to((Ipv4Addr::LOCALHOST, database.port()).into()).await;
            let url = format!("postgres://postgres@{}/postgres", to_database.address());
            let (server, from_nodes) = Server::start_behind_proxy(&url, flags).await;
            nodes.push(Node {
                from_clients: Proxy::to(server.address()).await,
                server,
                from_nodes,
                to_database,
            });
        }
        Self { nodes, database }
    }

    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().map(|node| &node.server)
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(|node| node.from_clients.address()).collect()
    }

    pub fn database_url(&self) -> String {
        self.database.url()
    }

    /// The head after each jump, by the head before it.
    pub fn jumps(&self) -> BTreeMap<u64, u64> {
        let rows = self.database.psql("SELECT from_position, to_position FROM leat.jumps").unwrap();
        let jumps = rows.lines().map(|row| row.split_once('|').unwrap());
        jumps.map(|(from, to)| (from.parse().unwrap(), to.parse().unwrap())).collect()
    }

    /// Inflicts the faults together, each on a node of its own, and heals them after a while.
    pub async fn suffer(&mut self, faults: &[Fault], random: &mut fastrand::Rng) {
        let mut blows: Vec<(Fault, usize)> =
            faults.iter().copied().zip((random.usize(..NODES)..).map(|n| n % NODES)).collect();
        blows.sort();
        let lasts = Duration::from_millis(random.u64(..LASTS_MS_MAX));
        eprintln!("{blows:?} for {lasts:?}");
        for &(fault, node) in &blows {
            self.inflict(fault, node).await;
        }
        sleep(lasts).await;
        for &(fault, node) in blows.iter().rev() {
            self.heal(fault, node).await;
        }
    }

    async fn inflict(&mut self, fault: Fault, node: usize) {
        let node = &mut self.nodes[node];
        match fault {
            Fault::Kill => node.server.kill().await,
            Fault::Freeze => node.server.signal("STOP").await,
            Fault::Terminate => assert_eq!(node.server.terminate().await.code(), Some(0)),
            Fault::CutClients => node.from_clients.cut(),
            Fault::CutDatabase => node.to_database.cut(),
            Fault::SilenceDatabase => node.to_database.go_silent(),
            Fault::Isolate => {
                node.from_nodes.go_silent();
                until_readiness_is(&node.server, 503).await;
            }
            Fault::Partition => self.nodes.iter().for_each(|node| node.from_nodes.go_silent()),
            Fault::Jump => _ = block_in_place(|| self.database.psql("CALL leat.mark_restored()")).unwrap(),
            Fault::CrashDatabase => block_in_place(|| self.database.crash()).unwrap(),
        }
    }

    async fn heal(&mut self, fault: Fault, node: usize) {
        let node = &mut self.nodes[node];
        match fault {
            Fault::Kill | Fault::Terminate => node.server.start_again().await,
            Fault::Freeze => node.server.signal("CONT").await,
            Fault::CutClients => node.from_clients.restore(),
            Fault::CutDatabase | Fault::SilenceDatabase => node.to_database.restore(),
            Fault::Isolate => node.from_nodes.restore(),
            Fault::Partition => self.nodes.iter().for_each(|node| node.from_nodes.restore()),
            Fault::Jump => {}
            Fault::CrashDatabase => block_in_place(|| self.database.start()).unwrap(),
        }
    }
}
