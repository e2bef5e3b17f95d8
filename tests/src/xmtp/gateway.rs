//! The gateway, which orders commits and identity updates itself, and the calls that its clients and push servers use.

use bytes::Bytes;
use leat_wire::xmtp::identity::associations::identity_action::Kind as Action;
use leat_wire::xmtp::identity::associations::member_identifier::Kind as Member;
use leat_wire::xmtp::identity::associations::*;
use leat_wire::xmtp::xmtpv4::envelopes::client_envelope::Payload;
use leat_wire::xmtp::xmtpv4::envelopes::originator_envelope::Proof;
use leat_wire::xmtp::xmtpv4::message_api::notification_api_client::NotificationApiClient;
use leat_wire::xmtp::xmtpv4::metadata_api::GetSyncCursorRequest;
use leat_wire::xmtp::xmtpv4::metadata_api::metadata_api_client::MetadataApiClient;
use leat_wire::xmtp::xmtpv4::payer_api::payer_api_client::PayerApiClient;
pub use leat_wire::xmtp::xmtpv4::payer_api::*;
use prost::Message;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::client::*;
use crate::harness::{Server, Store, on_both_stores, run};

on_both_stores!(
    each_kind_goes_to_its_originator_with_its_bytes_unchanged,
    an_address_leads_to_its_newest_inbox_and_a_repeated_update_changes_nothing,
    an_inbox_is_created_once,
    queries_and_catch_ups_keep_the_order_of_the_log,
    push_servers_get_every_new_envelope_and_the_sync_cursor_follows,
);

const TOKEN: &str = "a-token-of-the-tests";

async fn gateway(store: &Store, flags: &[&str]) -> Server {
    node(store, 100, &[&["--xmtp-gateway"], flags].concat()).await
}

pub async fn try_send(
    channel: Channel,
    authorization: Option<&str>,
    envelopes: Vec<Bytes>,
) -> Result<Vec<OriginatorEnvelope>, Status> {
    let mut request = tonic::Request::new(PublishClientEnvelopesRequest { envelopes });
    if let Some(value) = authorization {
        request.metadata_mut().insert("authorization", value.parse().unwrap());
    }
    Ok(PayerApiClient::new(channel)
        .publish_client_envelopes(request)
        .await?
        .into_inner()
        .originator_envelopes)
}

pub async fn send(server: &Server, envelopes: &[Bytes]) -> Vec<OriginatorEnvelope> {
    try_send(server.channel(), None, envelopes.to_vec()).await.unwrap()
}

pub fn message(number: u32) -> Bytes {
    group_message(number, 1, 0).encode_to_vec().into()
}

pub fn commit(number: u32) -> Bytes {
    group_message(number, 3, 0).encode_to_vec().into()
}

fn update_on(topic_inbox: u8, inbox: u8, action: Action) -> Bytes {
    let actions = vec![IdentityAction { kind: Some(action) }, IdentityAction { kind: None }];
    let update = IdentityUpdate { actions, inbox_id: format!("{inbox:02x}").repeat(32) };
    let aad =
        AuthenticatedData { target_topic: [&[2], &[topic_inbox; 32][..]].concat().into(), depends_on: None };
    let payload = Payload::IdentityUpdate(update.encode_to_vec().into());
    ClientEnvelope { aad: Some(aad), payload: Some(payload) }.encode_to_vec().into()
}

pub fn create(inbox: u8, address: &str) -> Bytes {
    update_on(inbox, inbox, Action::CreateInbox(CreateInbox { initial_identifier: address.into() }))
}

fn add(inbox: u8, member: Member) -> Bytes {
    let new_member_identifier = Some(MemberIdentifier { kind: Some(member) });
    update_on(inbox, inbox, Action::Add(AddAssociation { new_member_identifier }))
}

fn revoke(inbox: u8, address: &str) -> Bytes {
    let member_to_revoke = Some(MemberIdentifier { kind: Some(Member::EthereumAddress(address.into())) });
    update_on(inbox, inbox, Action::Revoke(RevokeAssociation { member_to_revoke }))
}

/// The first byte of each address's inbox id.
pub async fn inboxes(server: &Server, addresses: &[&str]) -> Result<Vec<Option<u8>>, Status> {
    let request =
        |&address: &&str| get_inbox_ids_request::Request { identifier: address.into(), identifier_kind: 1 };
    let request = GetInboxIdsRequest { requests: addresses.iter().map(request).collect() };
    let responses =
        ReplicationApiClient::new(server.channel()).get_inbox_ids(request).await?.into_inner().responses;
    assert_eq!(Vec::from_iter(responses.iter().map(|response| &response.identifier[..])), addresses);
    let first_byte = |id: String| u8::from_str_radix(&id[..2], 16).unwrap();
    Ok(responses.into_iter().map(|response| response.inbox_id.map(first_byte)).collect())
}

async fn each_kind_goes_to_its_originator_with_its_bytes_unchanged(store: &Store) {
    let server = gateway(store, &[]).await;
    let nodes = PayerApiClient::new(server.channel()).get_nodes(GetNodesRequest {}).await.unwrap();
    assert_eq!(nodes.into_inner().nodes, [(100, format!("http://{}", server.address()))].into());

    let misplaced = update_on(2, 1, Action::CreateInbox(CreateInbox { initial_identifier: "0xa".into() }));
    for (bad, cause) in [(misplaced, "another inbox"), (create(1, ""), "0 bytes"), ("?".into(), "unreadable")]
    {
        let refused = try_send(server.channel(), None, vec![commit(1), message(1), bad]).await;
        assert_refused(refused, Code::InvalidArgument, cause);
    }

    let with_unknown_field = [&message(1)[..], &[0x78, 1]].concat().into();
    let batch = [commit(1), with_unknown_field, create(1, "0xa"), commit(2), message(2)];
    let sealed = send(&server, &batch).await;
    assert_eq!(show(&sealed), "0:1 100:1 1:1 0:2 100:2");
    for (envelope, sent) in sealed.iter().zip(&batch) {
        let inner = unsigned(envelope);
        let paid = PayerEnvelope::decode(inner.payer_envelope_bytes).unwrap();
        let is_chains = inner.originator_node_id < 100;
        assert_eq!(paid.unsigned_client_envelope, sent);
        assert_eq!(matches!(envelope.proof, Some(Proof::BlockchainProof(_))), is_chains);
        assert_eq!((paid.payer_signature.is_none(), inner.expiry_unixtime == 0), (is_chains, is_chains));
        assert_eq!(paid.message_retention_days, if is_chains { 0 } else { 60 });
    }
    assert_eq!(send(&server, &batch).await, sealed);
    assert_eq!(query(&server, by_originators(&[0, 1, 100], &[])).await, sealed);
}

async fn an_address_leads_to_its_newest_inbox_and_a_repeated_update_changes_nothing(store: &Store) {
    let mut server = gateway(store, &[]).await;
    let passkey = Member::Passkey(Passkey { key: vec![0xab, 0xcd].into() });
    let joined = add(2, Member::EthereumAddress("0xaa".into()));
    send(&server, &[create(1, "0xAA"), create(2, "0xbb"), joined.clone(), add(1, passkey)]).await;
    let all = ["0xAa", "0xbb", "0xcc", "abcd", "0xaa"];
    assert_eq!(inboxes(&server, &all).await.unwrap(), [Some(2), Some(2), None, Some(1), Some(2)]);

    send(&server, &[revoke(2, "0xaa"), revoke(2, "0xbb")]).await;
    server.restart().await;
    assert_eq!(show(&send(&server, &[joined]).await), "1:3");
    assert_eq!(inboxes(&server, &all).await.unwrap(), [Some(1), None, None, Some(1), Some(1)]);
    assert_refused(inboxes(&server, &["0xaa"; 1_001]).await, Code::InvalidArgument, "1001 addresses");
}

async fn an_inbox_is_created_once(store: &Store) {
    let server = gateway(store, &[]).await;
    let rivals =
        ["0xa", "0xb", "0xc"].map(|address| try_send(server.channel(), None, vec![create(1, address)]));
    let outcomes = futures_util::future::join_all(rivals).await;
    let (won, lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
    assert_eq!(won.len(), 1, "{won:?} {lost:?}");
    let late = try_send(server.channel(), None, vec![create(2, "0xd"), create(1, "0xe")]).await;
    for refused in lost.into_iter().chain([late]) {
        assert_refused(refused, Code::InvalidArgument, "an inbox that exists");
    }
    assert_eq!(show(&query(&server, by_originators(&[1], &[])).await), "1:1");
    let found = inboxes(&server, &["0xa", "0xb", "0xc", "0xd", "0xe"]).await.unwrap();
    assert_eq!(Vec::from_iter(found.into_iter().flatten()), [1]);
}

async fn queries_and_catch_ups_keep_the_order_of_the_log(store: &Store) {
    let server = gateway(store, &[]).await;
    // Longer than a page, and than the first window of sequences.
    let batch =
        Vec::from_iter((0..1_200).map(|n| if n % 100 == 50 { commit(n % 3) } else { message(n % 3) }));
    let stored = send(&server, &batch).await;

    for everything in [by_topics(&[0, 1, 2], &[]), by_originators(&[100, 0], &[])] {
        let (mut paged, mut seen) = (Vec::new(), Cursor::default());
        while paged.len() < stored.len() {
            let next = EnvelopesQuery { last_seen: Some(seen.clone()), ..everything.clone() };
            let page = try_query(&server, next, 100).await.unwrap();
            assert_eq!(page.len(), 100);
            let origins = page.iter().map(unsigned).map(|e| (e.originator_node_id, e.originator_sequence_id));
            seen.node_id_to_sequence_id.extend(origins);
            paged.extend(page);
        }
        assert_eq!(show(&paged), show(&stored));

        let request = SubscribeEnvelopesRequest { query: Some(everything) };
        let opened = ReplicationApiClient::new(server.channel()).subscribe_envelopes(request).await;
        let (mut responses, mut replayed) = (opened.unwrap().into_inner(), Vec::new());
        while replayed.len() < stored.len() {
            replayed.extend(responses.message().await.unwrap().unwrap().envelopes);
        }
        assert_eq!(show(&replayed), show(&stored));
    }
    let wave = mutate(1, vec![from(0, &[]), from(1, &[]), from(2, &[])], &[]);
    let replayed = Stream::open(&server).await.apply(wave).await;
    assert_eq!(replayed.replace("1/", ""), show(&stored) + " live[0, 1, 2]");
}

async fn push_servers_get_every_new_envelope_and_the_sync_cursor_follows(store: &Store) {
    let server = gateway(store, &[]).await;
    send(&server, &[message(1)]).await;
    let mut metadata = MetadataApiClient::new(server.channel());
    let mut cursors = metadata.subscribe_sync_cursor(GetSyncCursorRequest {}).await.unwrap().into_inner();
    assert_eq!(cursors.message().await.unwrap().unwrap().latest_sync, cursor(&[(100, 1)]));
    let mut notifications = NotificationApiClient::new(server.channel());
    let mut all =
        notifications.subscribe_all_envelopes(SubscribeAllEnvelopesRequest {}).await.unwrap().into_inner();
    assert_eq!(all.message().await.unwrap().unwrap().envelopes, []);

    crate::harness::client::append(&server.client(), "order-1", 1).await;
    let sealed = send(&server, &[message(2), create(1, "0xa"), commit(3)]).await;
    let mut pushed = Vec::new();
    while pushed.len() < sealed.len() {
        pushed.extend(all.message().await.unwrap().unwrap().envelopes);
    }
    assert_eq!(pushed, sealed);
    let newest = cursor(&[(0, 1), (1, 1), (100, 2)]);
    while cursors.message().await.unwrap().unwrap().latest_sync != newest {}
    assert_eq!(
        metadata.get_sync_cursor(GetSyncCursorRequest {}).await.unwrap().into_inner().latest_sync,
        newest
    );
}

#[test]
fn a_token_closes_every_way_to_publish_and_no_way_to_read() {
    run(async {
        let (store, file) = (Store::sqlite(), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, format!("\u{feff}{TOKEN}\r\n\r\n")).unwrap();
        let flags = ["--xmtp-token-file", file.path().to_str().unwrap(), "--xmtp-url", "https://leat.test/"];
        let server = gateway(&store, &flags).await;
        for wrong in [None, Some("Bearer another-token-of-the-tests"), Some("Basic YTpi"), Some(TOKEN)] {
            let refused = try_send(server.channel(), wrong, vec![message(1)]).await;
            assert_refused(refused, Code::Unauthenticated, "the server's token");
        }
        let paid = vec![paid_by(1, 100, &group_message(1, 1, 0))];
        assert_refused(try_publish(server.channel(), paid).await, Code::PermissionDenied, "--xmtp-payer");

        let sealed = try_send(server.channel(), Some(&format!("bearer {TOKEN}")), vec![message(1)]).await;
        assert_eq!(query(&server, by_topics(&[1], &[])).await, sealed.unwrap());
        let nodes = PayerApiClient::new(server.channel()).get_nodes(GetNodesRequest {}).await.unwrap();
        assert_eq!(nodes.into_inner().nodes[&100], "https://leat.test/");
    });
}

#[test]
fn with_logins_the_gateway_takes_a_token_or_a_user_who_may_write() {
    use crate::harness::client::append_events;
    use crate::security::{Secured, basic, password};
    run(async {
        let (store, file) = (Store::sqlite(), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, TOKEN).unwrap();
        let flags =
            ["--xmtp-originator=100", "--xmtp-gateway", "--xmtp-token-file", file.path().to_str().unwrap()];
        let leat = Secured::start(&store, &flags).await;
        let admin = leat.add_user("root", &["$admins"]).await;
        leat.add_user("ann", &[]).await;
        let send =
            async |authorization: &str| try_send(leat.channel(), Some(authorization), vec![message(1)]).await;
        let ann = basic("ann", &password("ann"));
        assert_eq!(show(&send(&ann).await.unwrap()), "100:1");
        assert_eq!(show(&send(&format!("Bearer {TOKEN}")).await.unwrap()), "100:2");
        assert_refused(send("Bearer x").await, Code::Unauthenticated, "a login or the server's token");

        let defaults = serde_json::json!({ "$userStreamAcl": { "$w": "writers" } });
        append_events(&admin, "$settings", vec![kurrentdb::EventData::json("Settings", &defaults).unwrap()])
            .await;
        assert_refused(send(&ann).await, Code::PermissionDenied, "may not write");
        let nodes = PayerApiClient::new(leat.channel()).get_nodes(GetNodesRequest {}).await.unwrap();
        assert_eq!(nodes.into_inner().nodes[&100], format!("https://{}", leat.server.address()));
    });
}

#[test]
fn without_the_flag_the_gateways_calls_name_it() {
    run(async {
        let store = Store::sqlite();
        let server = node(&store, 100, &[]).await;
        let refused = try_send(server.channel(), None, vec![message(1)]).await;
        assert_refused(refused, Code::Unimplemented, "--xmtp-gateway");
        assert_refused(inboxes(&server, &["0xa"]).await, Code::Unimplemented, "--xmtp-gateway");
    });
}
