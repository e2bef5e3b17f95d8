//! How this node is known to the others, and how they reach it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use http::uri::Authority;
use leat_app::ports::{Member, RoleStore};
use leat_app::{Cluster, Services};
use leat_domain::cluster::NodeId;
use leat_domain::reach::Reach;
use leat_quic::Protocol;
use leat_quic::peer::{Dialler, Identity};
use rustls::server::ResolvesServerCert;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub struct Membership {
    identity: Identity,
    address: String,
}

impl Membership {
    pub fn new(listening: SocketAddr, advertised: Option<&Authority>) -> Result<Self> {
        let port = listening.port();
        let address = match (advertised, listening.ip()) {
            (Some(advertised), _) => {
                format!("{}:{}", advertised.host(), advertised.port_u16().unwrap_or(port))
            }
            (None, IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => {
                SocketAddr::from((Ipv4Addr::LOCALHOST, port)).to_string()
            }
            (None, IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => {
                SocketAddr::from((Ipv6Addr::LOCALHOST, port)).to_string()
            }
            (None, _) => listening.to_string(),
        };
        Ok(Self { identity: Identity::generate()?, address })
    }

    pub async fn join(&self, store: Arc<dyn RoleStore>) -> Result<Cluster> {
        let (id, address, credentials) =
            (NodeId(Uuid::new_v4()), self.address.clone(), self.identity.credentials());
        let me = Member { id, address, credentials, reach: Reach::default() };
        Ok(Cluster::join(me, store, Arc::new(Dialler::new(id))).await?)
    }

    pub fn certificates(&self, for_clients: Arc<dyn ResolvesServerCert>) -> Arc<dyn ResolvesServerCert> {
        self.identity.certificates(for_clients)
    }

    pub fn protocol(&self, services: &Services, left: &CancellationToken) -> Protocol {
        let (services, cluster) = (services.clone(), services.cluster.clone());
        self.identity.protocol(
            left.clone(),
            move |id| cluster.clone().is_listed(id),
            move |stream| {
                let services = services.clone();
                async move { services.serve_peer(stream).await }
            },
        )
    }
}
