//! What clients ask before anything else: where the leader is, and what it can do.

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use http::Extensions;
use http::uri::Authority;
use leat_app::{Cluster, Log, Services};
use leat_domain::cluster::NodeId;
use leat_wire::event_store::client::Empty;
use leat_wire::event_store::client::gossip::gossip_server::{Gossip, GossipServer};
use leat_wire::event_store::client::gossip::member_info::VNodeState;
use leat_wire::event_store::client::gossip::{ClusterInfo, EndPoint, MemberInfo};
use leat_wire::event_store::client::server_features::server_features_server::{
    ServerFeatures, ServerFeaturesServer,
};
use leat_wire::event_store::client::server_features::{SupportedMethod, SupportedMethods};
use serde_json::json;
use tonic::transport::server::TcpConnectInfo;
use tonic::{Request, Response, Status};

use super::convert::{self, UuidForm};
use crate::request::{Dialled, is_loopback};
use crate::routes::Routes;
use crate::status::{JsonAnswer, required};

/// The KurrentDB release whose protocol Leat speaks. Clients enable features according to it.
const KURRENTDB_VERSION: &str = "26.2.0";

type Supported = (&'static str, &'static [&'static str], &'static [&'static str]);

/// Services with their methods and the features of each. Clients call only what is listed, so all of it must work.
const SUPPORTED: &[Supported] = &[
    ("event_store.client.streams.streams", &["read"], &["position", "events"]),
    ("event_store.client.streams.streams", &["append", "delete", "tombstone"], &[]),
    ("event_store.client.streams.streams", &["batchappend"], &["deadline_duration"]),
    ("kurrentdb.protocol.v2.streams.streamsservice", &["appendsession", "appendrecords"], &[]),
    (
        "event_store.client.persistent_subscriptions.persistentsubscriptions",
        &[
            "create",
            "update",
            "delete",
            "read",
            "getinfo",
            "list",
            "replayparked",
            "truncateparked",
            "restartsubsystem",
        ],
        &["stream", "all"],
    ),
    (
        "kurrentdb.protocol.v2.indexes.indexesservice",
        &["create", "start", "stop", "delete", "get", "list"],
        &[],
    ),
    (
        "event_store.client.projections.projections",
        &[
            "create",
            "update",
            "delete",
            "statistics",
            "disable",
            "enable",
            "reset",
            "state",
            "result",
            "restartsubsystem",
        ],
        &[],
    ),
    ("event_store.client.operations.operations", &["startscavenge", "stopscavenge"], &[]),
    ("event_store.client.gossip.gossip", &["read"], &[]),
    ("event_store.client.server_features.serverfeatures", &["getsupportedmethods"], &[]),
];

const USERS: Supported = (
    "event_store.client.users.users",
    &["create", "update", "delete", "disable", "enable", "details", "changepassword", "resetpassword"],
    &[],
);

#[derive(Clone)]
struct Discovery {
    log: Log,
    cluster: Cluster,
    has_users: bool,
    advertise: Option<Authority>,
}

pub fn add_routes(routes: &mut Routes, services: &Services, advertise: Option<Authority>) {
    let has_users = services.access.needs_logins();
    let discovery =
        Discovery { log: services.log.clone(), cluster: services.cluster.clone(), has_users, advertise };
    routes.grpc(GossipServer::new(discovery.clone()));
    routes.grpc(ServerFeaturesServer::new(discovery.clone()));
    let info = json!({
        "dbVersion": KURRENTDB_VERSION,
        "esVersion": KURRENTDB_VERSION,
        "leatVersion": env!("CARGO_PKG_VERSION"),
        "state": "leader",
        "features": { "projections": true, "userManagement": has_users, "atomPub": false },
        "authentication": { "type": if has_users { "internal" } else { "insecure" }, "properties": {} },
    });
    routes.http(
        Router::new().route("/info", get(Json(info))).route("/gossip", get(gossip)).with_state(discovery),
    );
}

struct Member {
    id: NodeId,
    state: VNodeState,
    host: String,
    port: u16,
}

impl Discovery {
    /// This node comes first. `request` has the address that the client dialled.
    fn members(&self, request: &Extensions) -> Result<Vec<Member>, Status> {
        let dialled = request.get::<Dialled>().map(|Dialled(authority)| authority);
        let address = required(self.advertise.as_ref().or(dialled), ":authority")?;
        let local = request.get::<TcpConnectInfo>().and_then(TcpConnectInfo::local_addr);
        let port = required(address.port_u16().or(local.map(|local| local.port())), "port")?;
        // Any node takes any call, so each calls itself the leader, and a client stays with the one it reached.
        let (id, host) = (self.cluster.id(), address.host().to_owned());
        let mut members = vec![Member { id, state: VNodeState::Leader, host, port }];
        for (id, other) in self.cluster.others() {
            // A client on another host would mistake a loopback address for its own host.
            if let Ok(other) = Authority::try_from(other)
                && let Some(port) = other.port_u16()
                && (is_loopback(address) || !is_loopback(&other))
            {
                members.push(Member { id, state: VNodeState::Follower, host: other.host().to_owned(), port });
            }
        }
        Ok(members)
    }
}

#[tonic::async_trait]
impl Gossip for Discovery {
    async fn read(&self, request: Request<Empty>) -> Result<Response<ClusterInfo>, Status> {
        let members = self.members(request.extensions())?.into_iter().map(|member| MemberInfo {
            instance_id: Some(convert::uuid(member.id.0, UuidForm::Structured)),
            time_stamp: convert::ticks(self.log.now()),
            state: member.state.into(),
            is_alive: true,
            http_end_point: Some(EndPoint { address: member.host, port: member.port.into() }),
        });
        Ok(Response::new(ClusterInfo { members: members.collect() }))
    }
}

/// The Rust client requires every one of these keys. Leat has no TCP protocol, epochs or checkpoint files, and this
/// route needs no login, so their values are blank.
async fn gossip(State(discovery): State<Discovery>, request: Extensions) -> JsonAnswer {
    let members = discovery.members(&request)?;
    let describe = |member: &Member| {
        json!({
            "instanceId": member.id.0,
            "timeStamp": convert::timestamp(discovery.log.now()).to_string(),
            "state": member.state.as_str_name(),
            "isAlive": true,
            "httpEndPointIp": member.host,
            "httpEndPointPort": member.port,
            "esVersion": KURRENTDB_VERSION,
            "isReadOnlyReplica": false,
            "nodePriority": 0,
            "internalTcpIp": "",
            "internalTcpPort": 0,
            "internalSecureTcpPort": 0,
            "externalTcpIp": "",
            "externalTcpPort": 0,
            "externalSecureTcpPort": 0,
            "lastCommitPosition": -1,
            "writerCheckpoint": -1,
            "chaserCheckpoint": -1,
            "epochPosition": -1,
            "epochNumber": -1,
            "epochId": uuid::Uuid::nil(),
        })
    };
    let described = Vec::from_iter(members.iter().map(describe));
    Ok(Json(json!({ "members": described, "serverIp": members[0].host, "serverPort": members[0].port })))
}

#[tonic::async_trait]
impl ServerFeatures for Discovery {
    async fn get_supported_methods(&self, _: Request<Empty>) -> Result<Response<SupportedMethods>, Status> {
        let methods = SUPPORTED.iter().chain(self.has_users.then_some(&USERS)).flat_map(
            |&(service, methods, features)| {
                methods.iter().map(move |&method| SupportedMethod {
                    service_name: service.to_owned(),
                    method_name: method.to_owned(),
                    features: features.iter().map(|&feature| feature.to_owned()).collect(),
                })
            },
        );
        let event_store_server_version = KURRENTDB_VERSION.to_owned();
        Ok(Response::new(SupportedMethods { methods: methods.collect(), event_store_server_version }))
    }
}
