//! What another client would rely on, or get wrong, on both transports.

use bytes::Bytes;
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, Value};

use super::raw::pb::ErrorCode;
use super::raw::*;
use super::*;

/// As `on_both_transports`, for `async fn NAME(raw: &Raw)`.
macro_rules! raw_on_both_transports {
    ($($name:ident $([$($flag:literal),+])?),+ $(,)?) => {$(
        mod $name {
            use super::{Raw, Transport};
            use $crate::harness::run;

            #[test]
            fn quic() {
                run(async { super::$name(&Raw::start(Transport::Quic, &[$($($flag),+)?]).await).await });
            }

            #[test]
            fn grpc() {
                run(async { super::$name(&Raw::start(Transport::Grpc, &[$($($flag),+)?]).await).await });
            }
        }
    )+};
}

raw_on_both_transports!(
    a_call_of_the_wrong_shape_changes_nothing,
    random_requests_get_typed_answers_from_every_method,
    a_session_answers_pings_ignores_what_it_does_not_know_and_ends_on_a_half_close,
    a_client_that_says_nothing_is_pinged_and_then_dropped["--keepalive=300ms"],
    a_mutate_that_breaks_a_rule_ends_the_session,
);

async fn a_call_of_the_wrong_shape_changes_nothing(raw: &Raw) {
    let good = encoded(append("a"));
    // A batch of 200,000 empty events.
    let swollen = [&b"\x0a\x80\xb5\x18"[..], &b"\x0a\x00".repeat(200_000)].concat();
    // The same with 12 million, in 24 MiB.
    let flood = Bytes::from([&b"\x0a\x80\x80\x80\x0c"[..], &b"\x0a\x00".repeat(12 << 20)].concat());
    for (method, requests, code) in [
        ("Apend", vec![good.clone()], ErrorCode::Unsupported),
        ("Append", vec![], ErrorCode::Malformed),
        ("Append", vec![good.clone(), good.clone()], ErrorCode::Malformed),
        ("Append", vec![good.slice(..good.len() - 1)], ErrorCode::Malformed),
        ("Append", vec![Bytes::new()], ErrorCode::InvalidArgument),
        ("Append", vec![swollen.into()], ErrorCode::LimitExceeded),
        ("Append", vec![flood.clone()], ErrorCode::LimitExceeded),
        ("AppendBatches", vec![flood], ErrorCode::LimitExceeded),
        ("AppendBatches", vec!["garbage".into(), good], ErrorCode::Malformed),
        ("Read", vec![vec![0; (1 << 20) + 1].into()], ErrorCode::LimitExceeded),
    ] {
        let error = raw.exchange(method, &requests).await.unwrap_err();
        assert_eq!(
            (error.code(), error.retryable, error.may_have_applied),
            (code, false, false),
            "{error:?}"
        );
    }
    assert_eq!(kind(raw.client.read("a").next().await.unwrap()), ErrorKind::StreamNotFound);
}

/// Well formed, with values from the edges of their types, and names that exist.
fn random_message(rng: &mut fastrand::Rng, descriptor: MessageDescriptor) -> DynamicMessage {
    const TEXTS: [&str; 12] =
        ["a", "a", "a", "a", "a", "$all", "$idx-user-a", "$$a", "", "\0", "(", "r => true"];
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields() {
        if rng.u8(..6) == 0 {
            continue;
        }
        let number = [0, 1, 2, u64::MAX, i64::MAX as u64, 1 << 63, rng.u64(..)][rng.usize(..7)];
        let value = match field.kind() {
            Kind::Message(inner) => Value::Message(random_message(rng, inner)),
            Kind::String => Value::String(TEXTS[rng.usize(..TEXTS.len())].into()),
            Kind::Bytes => Value::Bytes(vec![rng.u8(..); [0, 16, 16, 3][rng.usize(..4)]].into()),
            Kind::Enum(_) => Value::EnumNumber(rng.i32(-1..7)),
            Kind::Bool => Value::Bool(rng.bool()),
            Kind::Uint64 => Value::U64(number),
            Kind::Uint32 => Value::U32(number as u32),
            Kind::Int64 => Value::I64(number as i64),
            Kind::Int32 => Value::I32(number as i32),
            other => panic!("{other:?}"),
        };
        message.set_field(&field, if field.is_list() { Value::List(vec![value]) } else { value });
    }
    message
}

/// The harness fails the test if the server has panicked.
async fn random_requests_get_typed_answers_from_every_method(raw: &Raw) {
    let pool = DescriptorPool::decode(leat_wire::FILE_DESCRIPTOR_SET).unwrap();
    let mut methods = Vec::from_iter(pool.get_service_by_name("leat.v1.LeatService").unwrap().methods());
    // The others should find something to work on.
    methods.sort_by_key(|method| method.name().starts_with("Delete"));
    raw.client.append(events("a", 3)).await.unwrap();
    raw.client.group("a", "a").create(NewGroup::new()).await.unwrap();
    raw.client.index("a").create(IndexDefinition::new().filter("r => true")).await.unwrap();
    let (mut served, mut unreadable) = (0, 0);
    for (method, seed) in methods.iter().flat_map(|method| (0..40).map(move |seed| (method, seed))) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut request = encoded(random_message(&mut rng, method.input())).to_vec();
        if seed % 4 == 0 && !request.is_empty() {
            let place = rng.usize(..request.len());
            request[place] = rng.u8(..);
        }
        let (sender, responses) = raw.call(method.name()).await;
        sender.send(request.into()).unwrap();
        drop(sender);
        // This client takes no wave streams, so a session is heard out only until it has started. A follower never ends.
        let wanted = if matches!(method.name(), "Subscribe" | "FollowSource") { 1 } else { usize::MAX };
        match responses.take(wanted).try_collect::<Vec<_>>().await {
            Ok(_) => served += 1,
            Err(error) => {
                use ErrorCode::*;
                let is_ours = matches!(error.code(), Unspecified | Internal | Unsupported | Unavailable);
                assert!(!is_ours && !error.may_have_applied, "{} {seed}: {error:?}", method.name());
                unreadable += usize::from(error.code() == Malformed);
            }
        }
    }
    assert!(served > 150 && unreadable > 40, "{served} served, {unreadable} unreadable");
}

async fn a_session_answers_pings_ignores_what_it_does_not_know_and_ends_on_a_half_close(raw: &Raw) {
    let mut session = raw.session().await;
    // A request of kind 15.
    session.requests.as_ref().unwrap().send(Bytes::from_static(b"\x7a\x00")).unwrap();
    let ack = Some(pb::settle::Verdict::Ack(()));
    session.send(Request::Settle(pb::Settle {
        subscription: 9,
        ids: vec![vec![1; 16].into()],
        verdict: ack,
    }));
    session.send(Request::Mutate(pb::Mutate { id: 0, adds: Vec::new(), removes: vec![9] }));
    session.send(Request::Ping(pb::Ping { nonce: 7 }));
    assert_eq!(session.next().await, Response::Pong(pb::Pong { nonce: 7 }));

    session.send(follow(1, "a", [1]));
    session.requests = None;
    assert_eq!(session.next().await, Response::CaughtUp(pb::CaughtUp { mutate_id: 1 }));
    assert_eq!(session.responses.next().await, None);
}

async fn a_client_that_says_nothing_is_pinged_and_then_dropped(raw: &Raw) {
    let mut session = raw.session().await;
    assert!(matches!(session.next().await, Response::Ping(_)));
    let error = session.error().await;
    assert_eq!((error.code(), error.retryable), (ErrorCode::DeadlineExceeded, true));
}

async fn a_mutate_that_breaks_a_rule_ends_the_session(raw: &Raw) {
    for (mutate, code, cause) in [
        (follow(0, "a", [1]), ErrorCode::InvalidArgument, "other than 0"),
        (follow(1, "a", 0..10_001), ErrorCode::LimitExceeded, "the limit is 10000"),
    ] {
        let session = raw.session().await;
        session.send(mutate);
        let error = session.error().await;
        assert!(error.code() == code && error.message.contains(cause) && !error.retryable, "{error:?}");
    }
}
