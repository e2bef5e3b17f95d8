//! Every route of every transport, tried as each kind of caller.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use leat_wire::framing::{Frame, FrameReader, FrameWriter};
use leat_wire::leat::v1::{CallHead, ErrorCode, Header};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Code, Status};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use self::Who::*;
use super::*;
use crate::harness::on_both_stores;

on_both_stores!(
    every_grpc_route_admits_whom_it_should,
    every_quic_route_admits_whom_it_should,
    every_http_route_admits_whom_it_should
);

/// Each may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Who {
    Anyone,
    User,
    Operator,
    Admin,
}

impl Who {
    const ALL: [Self; 4] = [Anyone, User, Operator, Admin];

    fn name(self) -> Option<&'static str> {
        [None, Some("user"), Some("operator"), Some("admin")][self as usize]
    }

    fn authorization(self) -> Option<String> {
        self.name().map(|name| basic(name, &password(name)))
    }
}

/// A method, the first caller that it admits, and a request in protobuf's text form. `SOURCE` stands for
/// a user stream and then for a system stream, which only admins may use.
type Row = (&'static str, Who, &'static str);

/// QUIC serves these methods too, and no others.
const NATIVE: &str = "leat.v1.LeatService";
const PUBLISH: &str = "PublishPayerEnvelopes";
/// The envelope is an empty welcome.
const GATEWAY: &[Row] = &[
    ("PublishClientEnvelopes", User, r"envelopes: '\n\x04\x12\x02\x01t\x1a\x00'"),
    ("GetNodes", Anyone, ""),
];

#[rustfmt::skip]
const GRPC: &[(&str, &[Row])] = &[
    ("event_store.client.streams.Streams", &[
        ("Append", User, "options { stream_identifier { stream_name: 'SOURCE' } any {} }"),
        ("BatchAppend", User, "correlation_id { structured { most_significant_bits: 1 } } is_final: true
                               options { stream_identifier { stream_name: 'SOURCE' } any {} }"),
        ("Read", User, "options { stream { stream_identifier { stream_name: 'SOURCE' } start {} } count: 1 no_filter {} uuid_option {} }"),
        ("Read", User, "options { stream { stream_identifier { stream_name: 'SOURCE' } start {} } subscription {} no_filter {} uuid_option {} }"),
        ("Read", Admin, "options { all { start {} } count: 1 no_filter {} uuid_option {} }"),
        ("Read", Admin, "options { all { start {} } subscription {} no_filter {} uuid_option {} }"),
        ("Delete", User, "options { stream_identifier { stream_name: 'SOURCE-gone' } any {} }"),
        ("Tombstone", User, "options { stream_identifier { stream_name: 'SOURCE-gone' } any {} }"),
    ]),
    ("kurrentdb.protocol.v2.streams.StreamsService", &[
        ("AppendSession", User, "stream: 'SOURCE' records { schema { format: SCHEMA_FORMAT_BYTES name: 'T' } }"),
        ("AppendRecords", User, "records { stream: 'SOURCE' schema { format: SCHEMA_FORMAT_BYTES name: 'T' } }"),
    ]),
    ("event_store.client.persistent_subscriptions.PersistentSubscriptions", &[
        ("Create", Operator, "options { stream_identifier { stream_name: 's' } group_name: 'g'
                                settings { read_batch_size: 1 history_buffer_size: 2 } }"),
        ("Update", Operator, "options { stream_identifier { stream_name: 's' } group_name: 'g'
                                settings { read_batch_size: 1 history_buffer_size: 2 } }"),
        ("Read", User, "options { stream_identifier { stream_name: 'SOURCE' } group_name: 'g' buffer_size: 1 }"),
        ("GetInfo", User, "options { stream_identifier { stream_name: 's' } group_name: 'g' }"),
        ("GetInfo", Operator, "options { all {} group_name: 'g' }"),
        ("List", User, "options { list_all_subscriptions {} }"),
        ("ReplayParked", Operator, "options { all {} group_name: 'g' no_limit {} }"),
        ("TruncateParked", Operator, "options { all {} group_name: 'g' no_limit {} }"),
        ("Delete", Operator, "options { all {} group_name: 'g' }"),
        ("RestartSubsystem", Operator, ""),
    ]),
    ("kurrentdb.protocol.v2.indexes.IndexesService", &[
        ("Create", Operator, "name: 'i' filter: 'r => true'"),
        ("Get", Operator, "name: 'i'"),
        ("List", User, ""),
        ("Stop", Operator, "name: 'i'"),
        ("Start", Operator, "name: 'i'"),
        ("Delete", Operator, "name: 'i'"),
    ]),
    ("event_store.client.projections.Projections", &[
        ("Create", Operator, "options { continuous { name: 'p' } }"),
        ("Statistics", Operator, "options { name: '$streams' }"),
        ("Statistics", User, "options { all {} }"),
        ("State", Admin, "options { name: '$streams' }"),
        ("Result", Admin, "options { name: '$streams' }"),
        ("Update", Operator, "options { name: 'p' }"),
        ("Enable", Operator, "options { name: 'p' }"),
        ("Disable", Operator, "options { name: 'p' }"),
        ("Reset", Operator, "options { name: 'p' }"),
        ("Delete", Operator, "options { name: 'none' }"),
        ("RestartSubsystem", Operator, ""),
    ]),
    ("event_store.client.operations.Operations", &[
        ("StartScavenge", Operator, ""),
        ("StopScavenge", Operator, "options { scavenge_id: 'current' }"),
    ]),
    ("event_store.client.users.Users", &[
        ("Create", Admin, "options { login_name: 'u' password: 'p' }"),
        ("Update", Admin, "options { login_name: 'u' }"),
        ("Details", Admin, "options { login_name: 'u' }"),
        ("Details", Admin, ""),
        ("ChangePassword", Admin, "options { login_name: 'u' current_password: 'p' new_password: 'p' }"),
        ("ResetPassword", Admin, "options { login_name: 'u' new_password: 'p' }"),
        ("Disable", Admin, "options { login_name: 'u' }"),
        ("Enable", Admin, "options { login_name: 'u' }"),
        ("Delete", Admin, "options { login_name: 'u' }"),
    ]),
    (NATIVE, &[
        ("Append", User, "batch { events { stream: 'SOURCE' type: 'T' } }"),
        ("AppendBatches", User, "batch { events { stream: 'SOURCE' type: 'T' } }"),
        ("Read", User, "source { name: 'SOURCE' }"),
        ("Read", Admin, "source { name: '$all' }"),
        ("GetStreamMetadata", User, "stream: 'SOURCE'"),
        ("SetStreamMetadata", User, "stream: 'SOURCE' metadata {}"),
        ("DeleteStream", User, "stream: 'SOURCE-gone'"),
        ("EraseStream", Operator, "stream: 'SOURCE-gone'"),
        ("ListStreams", User, ""),
        ("GetStream", User, "stream: 'SOURCE'"),
        ("ListCategories", User, ""),
        ("ListEventTypes", User, ""),
        ("Search", User, "source { name: 'SOURCE' } contains: 'a'"),
        ("Search", Admin, "source { name: '$all' } contains: 'a'"),
        ("FollowSource", User, "source { name: 'SOURCE' }"),
        ("FollowSource", Admin, "source { name: '$idx-deleted' }"),
        ("GetLog", User, ""),
        ("ListNodes", User, ""),
        ("StartScavenge", Operator, ""),
        ("GetScavenge", Operator, ""),
        ("StopScavenge", Operator, ""),
        ("Subscribe", User, "mutate { id: 1 adds { follow { source { name: 'SOURCE' } } } }"),
        ("Subscribe", Admin, "mutate { id: 1 adds { follow { source { name: '$all' } } } }"),
        ("Subscribe", User, "mutate { id: 1 adds { consume { group { source: 'SOURCE' name: 'n' } } } }"),
        ("CreateGroup", Operator, "group { source: 's' name: 'n' }"),
        ("UpdateGroup", Operator, "group { source: 's' name: 'n' }"),
        ("GetGroup", User, "group { source: 's' name: 'n' }"),
        ("GetGroup", Operator, "group { source: '$s' name: 'n' }"),
        ("ListGroups", User, ""),
        ("PauseGroup", Operator, "group { source: 's' name: 'n' }"),
        ("ResumeGroup", Operator, "group { source: 's' name: 'n' }"),
        ("SeekGroup", Operator, "group { source: 's' name: 'n' } start { end {} }"),
        ("SkipGroupEvent", Operator, "group { source: 's' name: 'n' } position: 1"),
        ("ParkGroupEvent", Operator, "group { source: 's' name: 'n' } position: 1"),
        ("ListParked", User, "group { source: 'SOURCE' name: 'n' }"),
        ("ReplayParked", Operator, "group { source: 's' name: 'n' } selection { all {} }"),
        ("DiscardParked", Operator, "group { source: 's' name: 'n' } selection { all {} }"),
        ("DeleteGroup", Operator, "group { source: 's' name: 'n' }"),
        ("CreateIndex", Operator, "name: 'n' definition { filter: 'r => true' }"),
        ("TryIndex", Operator, "source: 'SOURCE' definition { filter: 'r => true' }"),
        ("GetIndex", Operator, "name: 'n'"),
        ("ListIndexes", User, ""),
        ("StopIndex", Operator, "name: 'n'"),
        ("StartIndex", Operator, "name: 'n'"),
        ("SkipIndexEvent", Operator, "name: 'n' position: 1"),
        ("DeleteIndex", Operator, "name: 'n'"),
        ("CreateProjection", Operator, "name: 'n'"),
        ("TryProjection", Operator, r#"query: 'fromStream("SOURCE")'"#),
        ("GetProjection", Operator, "name: '$streams'"),
        ("ListProjections", User, ""),
        ("GetProjectionState", Admin, "name: '$streams'"),
        ("ListProjectionStates", Admin, "name: '$streams'"),
        ("UpdateProjection", Operator, "name: 'n'"),
        ("EnableProjection", Operator, "name: 'n'"),
        ("DisableProjection", Operator, "name: 'n'"),
        ("ResetProjection", Operator, "name: 'n'"),
        ("DeleteProjection", Operator, "name: 'n'"),
        ("CreateUser", Admin, "name: 'n' password: 'p'"),
        ("UpdateUser", Admin, "name: 'n'"),
        ("GetUser", Admin, "name: 'n'"),
        ("ListUsers", Admin, ""),
        ("SetPassword", Admin, "name: 'n' password: 'p'"),
        ("SetPassword", Admin, "name: 'n' password: 'p' current_password: 'p'"),
        ("DisableUser", Admin, "name: 'n'"),
        ("EnableUser", Admin, "name: 'n'"),
        ("DeleteUser", Admin, "name: 'n'"),
        ("GetCaller", User, ""),
    ]),
    ("event_store.client.gossip.Gossip", &[("Read", Anyone, "")]),
    ("event_store.client.server_features.ServerFeatures", &[("GetSupportedMethods", Anyone, "")]),
    ("grpc.health.v1.Health", &[("Check", Anyone, ""), ("Watch", Anyone, "")]),
    ("xmtp.xmtpv4.message_api.QueryApi", &[
        ("Subscribe", Anyone, "v1 { ping {} }"),
        ("SubscribeTopics", Anyone, r"filters { topic: '\0t' }"),
        ("QueryEnvelopes", Anyone, r"query { topics: '\0t' }"),
        ("GetNewestEnvelope", Anyone, r"topics: '\0t'"),
        ("GetInboxIds", Anyone, "requests { identifier: '0xa' }"),
    ]),
    ("xmtp.xmtpv4.message_api.ReplicationApi", &[
        ("SubscribeOriginators", Anyone, "filter { originator_node_ids: 100 last_seen {} }"),
        ("SubscribeEnvelopes", Anyone, r"query { topics: '\0t' }"),
        ("SubscribeTopics", Anyone, r"filters { topic: '\0t' }"),
        ("QueryEnvelopes", Anyone, r"query { topics: '\0t' }"),
        ("GetNewestEnvelope", Anyone, r"topics: '\0t'"),
        ("GetInboxIds", Anyone, "requests { identifier: '0xa' }"),
        (PUBLISH, Anyone, ""),
    ]),
    ("xmtp.xmtpv4.message_api.PublishApi", &[(PUBLISH, Anyone, "")]),
    ("xmtp.xmtpv4.message_api.NotificationApi", &[("SubscribeAllEnvelopes", Anyone, "")]),
    ("xmtp.xmtpv4.metadata_api.MetadataApi", &[("GetSyncCursor", Anyone, ""), ("SubscribeSyncCursor", Anyone, "")]),
    ("xmtp.xmtpv4.payer_api.PayerApi", GATEWAY),
    ("xmtp.xmtpv4.gateway_api.GatewayApi", GATEWAY),
];

/// As the router spells them.
const HTTP: &[(&str, Who)] = &[
    ("GET /", Anyone),
    ("GET /console/{name}", Anyone),
    ("POST /login", User),
    ("POST /logout", Anyone),
    ("GET /health/live", Anyone),
    ("GET /health/ready", Anyone),
    ("GET /info", Anyone),
    ("GET /info/options", Operator),
    ("GET /ping", Anyone),
    ("GET /gossip", Anyone),
    ("GET /stats", User),
    ("GET /stats/{name}", User),
    ("POST /admin/scavenge", Operator),
    ("DELETE /admin/scavenge/{id}", Operator),
    ("GET /metrics", Anyone),
    ("POST /v2/indexes/{name}", Operator),
    ("GET /v2/indexes", User),
    ("GET /v2/indexes/", User),
    ("GET /v2/indexes/{name}", Operator),
    ("POST /v2/indexes/{name}/stop", Operator),
    ("POST /v2/indexes/{name}/start", Operator),
    ("DELETE /v2/indexes/{name}", Operator),
    ("GET /projections/{mode}", User),
    ("POST /projections/{mode}", Operator),
    ("POST /projections/restart", Operator),
    ("GET /projection/{name}", Operator),
    ("GET /projection/{name}/statistics", Operator),
    ("GET /projection/{name}/query", Operator),
    ("PUT /projection/{name}/query", Operator),
    ("GET /projection/{name}/config", Operator),
    ("GET /projection/{name}/state", Operator),
    ("GET /projection/{name}/result", Operator),
    ("POST /projection/{name}/command/{command}", Operator),
    ("DELETE /projection/{name}", Operator),
];

async fn with_every_kind_of_user(store: &Store) -> Secured {
    let payer = "--xmtp-payer=0x1a642f0E3c3aF545E7AcBD38b07251B3990914F1";
    let leat = Secured::start(store, &["--xmtp-originator=100", "--xmtp-gateway", payer]).await;
    leat.add_user("user", &[]).await;
    leat.add_user("operator", &["$ops"]).await;
    leat
}

/// Every method that the server says it has. It says so without a login.
async fn served(channel: Channel) -> Vec<MethodDescriptor> {
    let mut reflection = ServerReflectionClient::new(channel);
    let mut ask = async |question| {
        let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
        let mut answers =
            reflection.server_reflection_info(stream::iter([request])).await.unwrap().into_inner();
        answers.message().await.unwrap().unwrap().message_response.unwrap()
    };
    let MessageResponse::ListServicesResponse(listed) =
        ask(MessageRequest::ListServices(String::new())).await
    else {
        panic!("no list")
    };
    let mut pool = DescriptorPool::decode(leat_wire::FILE_DESCRIPTOR_SET).unwrap();
    pool.decode_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET).unwrap();
    let methods = |name: &str| Vec::from_iter(pool.get_service_by_name(name).expect(name).methods());
    listed.service.iter().flat_map(|service| methods(&service.name)).collect()
}

/// Each request of a row, and the first caller whom it admits.
fn requests(method: &MethodDescriptor, &(name, first, text): &Row) -> Vec<(DynamicMessage, Option<Who>)> {
    use crate::xmtp::client::{PublishPayerEnvelopesRequest, group_message, paid_by};
    let parse = |text: &str| DynamicMessage::parse_text_format(method.input(), text).expect(text);
    let paid = |payer| {
        let request = PublishPayerEnvelopesRequest {
            payer_envelopes: vec![paid_by(payer, 100, &group_message(1, 1, 0))],
        };
        DynamicMessage::decode(method.input(), &request.encode_to_vec()[..]).unwrap()
    };
    if name == PUBLISH {
        vec![(paid(1), Some(first)), (paid(2), None)]
    } else if text.contains("SOURCE") {
        vec![
            (parse(&text.replace("SOURCE", "s")), Some(first)),
            (parse(&text.replace("SOURCE", "$s")), Some(Admin)),
        ]
    } else {
        vec![(parse(text), Some(first))]
    }
}

#[derive(Clone)]
struct Dynamic(MessageDescriptor);

impl Codec for Dynamic {
    type Encode = DynamicMessage;
    type Decode = DynamicMessage;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn encode(&mut self, message: DynamicMessage, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        message.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }
}

impl Decoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<DynamicMessage>, Status> {
        Ok(Some(DynamicMessage::decode(self.0.clone(), buffer).unwrap()))
    }
}

/// The first answer, as text.
async fn call_grpc(
    channel: Channel,
    method: &MethodDescriptor,
    message: DynamicMessage,
    authorization: Option<String>,
) -> Result<String, Status> {
    let mut request = tonic::Request::new(stream::iter([message]));
    if let Some(value) = authorization {
        request.metadata_mut().insert("authorization", value.parse().unwrap());
    }
    let path = format!("/{}/{}", method.parent_service().full_name(), method.name()).parse().unwrap();
    let mut client = tonic::client::Grpc::new(channel);
    client.ready().await.unwrap();
    let answers = client.streaming(request, path, Dynamic(method.output())).await?.into_inner();
    // A native session begins with `Started`, whoever asks, and refuses a subscription after that.
    let skipped = usize::from(method.full_name() == "leat.v1.LeatService.Subscribe");
    let answer = answers.skip(skipped).next().await.transpose()?;
    Ok(answer.map(|answer| answer.to_text_format()).unwrap_or_default())
}

/// As [`call_grpc`].
async fn call_quic(
    connection: &quinn::Connection,
    method: &MethodDescriptor,
    message: DynamicMessage,
    authorization: Option<String>,
) -> Result<String, Status> {
    let headers = Vec::from_iter(authorization.map(|value| Header { name: "authorization".into(), value }));
    let head = CallHead { method: method.name().into(), headers, timeout: None };
    let (send, receive) = connection.open_bi().await.unwrap();
    let (mut writer, mut reader) = (FrameWriter::new(send), FrameReader::new(receive));
    writer.queue(head.encode_to_vec().into());
    writer.queue(message.encode_to_vec().into());
    // A refusal can come before the request has left.
    _ = writer.end(Default::default()).await;
    let mut frame = reader.next(usize::MAX).await.unwrap();
    if method.name() == "Subscribe" && matches!(frame, Frame::Data(_)) {
        frame = tokio::select! {
            caught_up = reader.next(usize::MAX) => caught_up.unwrap(),
            wave = connection.accept_bi() => {
                let (_send, receive) = wave.unwrap();
                let mut history = FrameReader::new(receive);
                history.next(usize::MAX).await.unwrap();
                history.next(usize::MAX).await.unwrap()
            }
        };
    }
    match frame {
        Frame::Data(answer) => Ok(DynamicMessage::decode(method.output(), answer).unwrap().to_text_format()),
        Frame::End(last_word) if last_word.is_empty() => Ok(String::new()),
        Frame::End(last_word) => {
            use ErrorCode::*;
            let error = leat_wire::leat::v1::Error::decode(last_word).unwrap();
            let code = match error.code() {
                Unauthenticated => Code::Unauthenticated,
                PermissionDenied => Code::PermissionDenied,
                StreamNotFound | GroupNotFound | IndexNotFound | ProjectionNotFound => Code::NotFound,
                AlreadyExists => Code::AlreadyExists,
                Conflict | FailedPrecondition => Code::FailedPrecondition,
                _ => Code::Unknown,
            };
            Err(Status::new(code, error.message))
        }
    }
}

/// A request that is turned down before the check would prove nothing, so that fails the test.
fn is_admitted(outcome: &Result<String, Status>) -> bool {
    match outcome.as_ref().map_err(Status::code) {
        Ok(answer) => !answer.contains("PERMISSION_DENIED"),
        Err(Code::PermissionDenied) => false,
        Err(Code::Unauthenticated) if format!("{outcome:?}").contains("needs a login") => false,
        Err(Code::NotFound | Code::AlreadyExists | Code::FailedPrecondition) => true,
        Err(_) => panic!("{outcome:?}"),
    }
}

/// Fails unless the table has these services' every method, and `call` admits to each whom the table says.
async fn assert_admissions(
    methods: &[MethodDescriptor],
    has_service: impl Fn(&str) -> bool,
    call: impl AsyncFn(&MethodDescriptor, DynamicMessage, Option<String>) -> Result<String, Status>,
) {
    let methods = methods.iter().filter(|method| has_service(method.parent_service().full_name()));
    let rows = GRPC
        .iter()
        .filter(|(service, _)| has_service(service))
        .flat_map(|(service, rows)| rows.iter().map(move |row| (format!("{service}.{}", row.0), row)));
    assert_eq!(
        BTreeSet::from_iter(rows.clone().map(|(name, _)| name)),
        BTreeSet::from_iter(methods.clone().map(|method| method.full_name().to_owned())),
        "the table must list every method"
    );

    for (name, row) in rows {
        let method = methods.clone().find(|method| method.full_name() == name).unwrap();
        for (request, first) in requests(method, row) {
            for who in Who::ALL {
                let outcome = call(method, request.clone(), who.authorization()).await;
                let expected = first.is_some_and(|first| who >= first);
                assert_eq!(is_admitted(&outcome), expected, "{who:?} {name} {request}: {outcome:?}");
            }
            if row.1 > Anyone {
                let outcome = call(method, request, Some(basic("admin", "wrong"))).await;
                assert_eq!(outcome.unwrap_err().code(), Code::Unauthenticated, "{name}");
            }
        }
    }
}

async fn every_grpc_route_admits_whom_it_should(store: &Store) {
    let leat = with_every_kind_of_user(store).await;
    let channel = leat.channel();
    let call = async |method: &_, request, login| call_grpc(channel.clone(), method, request, login).await;
    assert_admissions(&served(channel.clone()).await, |_| true, call).await;
}

async fn every_quic_route_admits_whom_it_should(store: &Store) {
    let leat = with_every_kind_of_user(store).await;
    let connection = leat.quic().await;
    let call = async |method: &_, request, login| call_quic(&connection, method, request, login).await;
    assert_admissions(&served(leat.channel()).await, |service| service == NATIVE, call).await;
}

/// The router cannot list its paths, so they are taken from the source.
fn http_paths(folder: &Path) -> BTreeSet<String> {
    let paths_in = |path: PathBuf| match path.extension() {
        _ if path.is_dir() => http_paths(&path),
        Some(extension) if extension == "rs" => {
            let source = fs::read_to_string(&path).unwrap();
            let literal =
                |call: &str| Some(call.trim_start().strip_prefix('"')?.split_once('"')?.0.to_owned());
            source
                .split(".route(")
                .skip(1)
                .map(|call| literal(call).expect("a path must be a literal"))
                .collect()
        }
        _ => BTreeSet::new(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| paths_in(entry.unwrap().path())).collect()
}

async fn every_http_route_admits_whom_it_should(store: &Store) {
    let leat = with_every_kind_of_user(store).await;
    let send = async |route: &str, authorization: Option<String>| {
        let route = route.replace("{name}", "i").replace("{id}", "current");
        let route = route.replace("{mode}", "onetime").replace("{command}", "enable");
        leat.http(&route, authorization.as_deref(), r#"{"filter": "r => true"}"#).await
    };
    let mut routes = BTreeSet::new();
    for path in http_paths(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/api/grpc/src")) {
        let (_, answer) = send(&format!("TRACE {path}"), Admin.authorization()).await;
        let allowed = answer.lines().find_map(|line| line.strip_prefix("allow: ")).expect(&answer);
        routes.extend(
            allowed.split(',').filter(|&method| method != "HEAD").map(|method| format!("{method} {path}")),
        );
    }
    assert_eq!(
        routes,
        HTTP.iter().map(|(route, _)| route.to_string()).collect(),
        "the table must list every route"
    );

    for &(route, first) in HTTP {
        for who in Who::ALL {
            let expected: &[u16] = match who {
                _ if who >= first => &[200, 201, 204, 404, 409],
                Anyone => &[401],
                _ => &[403],
            };
            let (status, answer) = send(route, who.authorization()).await;
            assert!(expected.contains(&status), "{who:?} {route}: {answer}");
        }
        for wrong in [&*basic("admin", "wrong"), &basic("", ""), "Basic ?", "Bearer x"] {
            let checks_login = first > Anyone || route == "GET /metrics" && wrong.starts_with("Basic");
            assert_eq!(send(route, Some(wrong.to_owned())).await.0 == 401, checks_login, "{route} {wrong}");
        }
    }
}
