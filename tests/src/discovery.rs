//! How clients and operators find out about a server, and about what it lacks.

use http::uri::PathAndQuery;
use leat_wire::event_store::client::Empty;
use leat_wire::event_store::client::gossip::gossip_client::GossipClient;
use leat_wire::event_store::client::gossip::member_info::VNodeState;
use leat_wire::event_store::client::server_features::server_features_client::ServerFeaturesClient;
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::harness::client::*;
use crate::harness::raw::{self, assert_refused};
use crate::harness::{Server, Store, eventually, on_both_stores, run};

on_both_stores!(
    a_discovering_client_finds_the_server,
    every_announced_method_is_served,
    a_healthy_server_says_so,
    the_http_routes_of_kurrentdbs_tools_are_served,
    what_is_missing_is_named_with_its_alternative,
);

pub async fn grpc_health(server: &Server) -> ServingStatus {
    HealthClient::new(server.channel()).check(HealthCheckRequest::default()).await.unwrap().get_ref().status()
}

async fn reflect(server: &Server, question: MessageRequest) -> MessageResponse {
    let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
    let mut client = ServerReflectionClient::new(server.channel());
    let mut answers = client.server_reflection_info(tokio_stream::once(request)).await.unwrap().into_inner();
    answers.message().await.unwrap().unwrap().message_response.unwrap()
}

/// Sends an empty message to any method, and returns how the call began.
async fn call(server: &Server, method: &str) -> Result<(), Status> {
    let mut grpc = tonic::client::Grpc::new(server.channel());
    grpc.ready().await.unwrap();
    let path = PathAndQuery::try_from(format!("/{method}")).unwrap();
    let codec = tonic_prost::ProstCodec::<(), ()>::default();
    grpc.server_streaming(Request::new(()), path, codec).await.map(drop)
}

async fn a_discovering_client_finds_the_server(store: &Store) {
    let server = Server::start(store).await;
    let url = server.url().replace("kurrentdb:", "kurrentdb+discover:");
    append(&kurrentdb::Client::new(url.parse().unwrap()).unwrap(), "order-1", 1).await;
    assert_eq!(labels(&read_all(&server.client()).await), ["0@order-1"]);
}

#[test]
fn gossip_gives_the_advertised_address() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start_with(&store.url(), &["--advertise", "leat.invalid:443"]).await;
        let members = GossipClient::new(server.channel()).read(Empty {}).await.unwrap().into_inner().members;
        let [member] = &members[..] else { panic!("{members:?}") };
        let address = member.http_end_point.as_ref().unwrap();
        assert_eq!((address.address.as_str(), address.port), ("leat.invalid", 443));
        assert!(member.is_alive && member.state() == VNodeState::Leader && member.instance_id.is_some());
    });
}

async fn every_announced_method_is_served(store: &Store) {
    let server = Server::start(store).await;
    let features = ServerFeaturesClient::new(server.channel())
        .get_supported_methods(Empty {})
        .await
        .unwrap()
        .into_inner();
    let version: Vec<u32> =
        features.event_store_server_version.split('.').map(|n| n.parse().unwrap()).collect();
    assert_eq!(version.len(), 3);
    assert!(features.methods.iter().any(|method| method.method_name == "batchappend"));

    // Announcements are in lower case, so reflection has to supply the real names.
    let listed = reflect(&server, MessageRequest::ListServices(String::new())).await;
    let MessageResponse::ListServicesResponse(listed) = listed else { panic!("{listed:?}") };
    for announced in features.methods {
        let service =
            listed.service.iter().find(|service| service.name.to_lowercase() == announced.service_name);
        let service = &service.unwrap_or_else(|| panic!("reflection lacks {announced:?}")).name;
        let files = reflect(&server, MessageRequest::FileContainingSymbol(service.clone())).await;
        let MessageResponse::FileDescriptorResponse(files) = files else { panic!("{files:?}") };
        let file: prost_types::FileDescriptorProto =
            prost::Message::decode(&files.file_descriptor_proto[0][..]).unwrap();
        let mut methods = file.service.iter().flat_map(|service| &service.method);
        let method = methods.find(|method| method.name().to_lowercase() == announced.method_name).unwrap();

        let outcome = call(&server, &format!("{service}/{}", method.name())).await;
        assert_ne!(outcome.err().map(|status| status.code()), Some(Code::Unimplemented), "{announced:?}");
    }
}

async fn a_healthy_server_says_so(store: &Store) {
    let server = Server::start(store).await;
    for path in ["/health/live", "/health/ready"] {
        assert_eq!(server.http("GET", path, "").await.0, 204, "{path}");
    }
    assert_eq!(server.http("GET", "/health/live?liveCode=200", "").await.0, 200);
    assert_eq!(grpc_health(&server).await, ServingStatus::Serving);
    let info: serde_json::Value = serde_json::from_str(&server.http("GET", "/info", "").await.1).unwrap();
    assert_eq!(info["state"], "leader");
}

async fn the_http_routes_of_kurrentdbs_tools_are_served(store: &Store) {
    let server = Server::start_in(&store.url(), &["--keepalive=7s"], &[("LEAT_LOG_FORMAT", "json")]).await;
    let head = append(&server.client(), "order-1", 2).await.position.commit;
    let json = async |method, path| {
        let (status, body) = server.http(method, path, "").await;
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str::<serde_json::Value>(&body).unwrap()
    };
    assert_eq!(json("GET", "/ping").await["text"], "Ping request successfully handled");
    assert_eq!(json("GET", "/v2/indexes/").await, json("GET", "/v2/indexes").await);

    let operations = kurrentdb::operations::Client::new(server.url().parse().unwrap()).unwrap();
    let members = operations.read_gossip().await.unwrap();
    let [member] = &members[..] else { panic!("{members:?}") };
    assert_eq!(member.state, kurrentdb::operations::VNodeState::Leader);
    assert_eq!(
        format!("{}:{}", member.http_end_point.host, member.http_end_point.port),
        server.address().to_string()
    );

    assert_eq!(json("GET", "/stats").await["es"]["checksum"], head);
    assert_eq!(json("GET", "/stats?group=false&format=json").await["proc-id"], server.pid());
    assert_eq!(json("GET", "/stats/proc").await["id"], server.pid());

    let options = json("GET", "/info/options").await;
    let option = |name: &str| {
        let option = options.as_array().unwrap().iter().find(|option| option["name"] == name).unwrap();
        ["value", "configurationSource"].map(|key| option[key].as_str().unwrap())
    };
    assert_eq!(option("keepalive"), ["7s", "Command Line"]);
    assert_eq!(option("log-format"), ["json", "Environment Variables"]);
    assert_eq!(option("scavenge-every"), ["", "<DEFAULT>"]);
    assert_eq!(option("db"), ["********", "Command Line"]);

    assert_eq!(server.http("POST", "/admin/scavenge?syncOnly=true", "").await.0, 400);
    let id = json("POST", "/admin/scavenge?threads=2").await["scavengeId"].as_str().unwrap().to_owned();
    eventually("the scavenge is logged", async || server.log().contains(&id)).await;
}

async fn what_is_missing_is_named_with_its_alternative(store: &Store) {
    let server = Server::start(store).await;
    let users = call(&server, "event_store.client.users.Users/Create").await;
    assert_refused(users, Code::Unimplemented, "--tls-cert");

    for (stream, alternative) in
        [("$leat-users", "leat user"), ("$persistentsubscription-a::b-checkpoint", "info")]
    {
        for options in [raw::stream(stream), raw::subscription(raw::stream(stream))] {
            let status = assert_refused(raw::read(&server, options).await, Code::Unimplemented, stream);
            assert!(status.message().contains(alternative), "{status:?}");
        }
    }

    let (status, body) = server.http("GET", "/streams/order-1", "").await;
    assert!(status == 501 && body.contains("AtomPub") && body.contains("gRPC"), "{status} {body}");
}
