use std::sync::Arc;

use super::*;
use crate::{
    Event, EventId, EventType, Expected, Position, ReservedStreams, Revision, StreamName, StreamState, Write,
};

pub(super) fn declaration(source: &str) -> Declaration {
    Declaration {
        sources: vec![source.into()],
        partitioning: Partitioning::ByStream,
        ..Declaration::default()
    }
}

pub(super) fn projection(declaration: Declaration) -> Projection {
    let query = Query { text: "script".into(), declared: Ok(declaration), author: None };
    Projection {
        may_emit: true,
        ..Projection::new("p", 77, Mode::Continuous, query, Position::ZERO).unwrap()
    }
}

pub(super) fn emit(stream: &str, data: String) -> Output {
    Output::Event { stream: stream.into(), event_type: "Emitted".into(), data, metadata: None }
}

fn input(event: Event) -> Input {
    Input { event: Arc::new(event), link: None, is_deletion: false, partition: Some(ROOT.into()) }
}

fn after(projection: &Projection, commands: impl IntoIterator<Item = Command>) -> Projection {
    commands
        .into_iter()
        .fold(projection.clone(), |before, command| before.obey(command, Position(9)).unwrap())
}

#[test]
fn only_a_command_that_changes_something_makes_a_version() {
    let running = projection(declaration("$all"));
    assert_eq!(after(&running, [Command::Enable]), running);
    let stopped = after(&running, [Command::Disable, Command::Disable]);
    assert_eq!((stopped.status(), stopped.version, stopped.epoch), (Status::Stopped, 1, None));
    let reset = after(&stopped, [Command::Reset]);
    assert_eq!(
        (reset.status(), reset.version, reset.epoch, reset.has_work()),
        (Status::Stopped, 2, Some(2), true)
    );
}

#[test]
fn enable_lifts_an_events_fault_but_not_that_of_a_bad_script() {
    let faulted = Projection { fault: Some(Fault::new("thrown")), ..projection(declaration("$all")) };
    assert_eq!(after(&faulted, [Command::Enable]).status(), Status::Running);
    let query = Query { text: "(".into(), declared: Err(Fault::new("syntax")), author: None };
    let bad = after(&faulted, [Command::Update { query, may_emit: None }, Command::Enable, Command::Reset]);
    assert_eq!(bad.fault, Some(Fault::new("syntax")));
}

#[test]
fn neither_a_running_nor_a_system_projection_can_be_deleted() {
    let delete = |one: &Projection| one.obey(Command::Delete { emitted_streams: false }, Position(9));
    let running = projection(declaration("$all"));
    assert_eq!(delete(&running), Err(ProjectionError::Running("p".into())));
    assert_eq!(delete(&SystemProjection::Streams.initial()), Err(ProjectionError::System("$streams".into())));
    let deleting = delete(&after(&running, [Command::Abort])).unwrap();
    assert_eq!(deleting.obey(Command::Enable, Position(9)), Err(ProjectionError::Deleting("p".into())));
}

#[test]
fn a_category_has_links_and_deletions_but_no_hidden_events() {
    let selection = Selection::of(&Declaration { handles_deletions: true, ..declaration("$ce-a") }).unwrap();
    let link = Event { event_type: EventType::link(), ordinals: None, ..Event::sample("a-1", 0, 1) };
    let metadata = |json: String| Event { data: json.into(), ..Event::sample("$$a-1", 0, 1) };
    assert!(selection.wants(&link, true) && !selection.wants(&link, false));
    assert!(!selection.wants(&Event::sample("b-1", 0, 1), true));
    assert!(!selection.wants(&metadata(r#"{"$tb":3}"#.into()), true));
    let deletion = metadata(format!(r#"{{"$tb":{}}}"#, i64::MAX));
    assert!(selection.wants(&deletion, false));
    let input = selection.input(Arc::new(deletion), None).unwrap();
    assert_eq!((input.is_deletion, input.partition.as_deref()), (true, Some("a-1")));
    assert_eq!(selection.input(Arc::new(link), None), None);
}

#[test]
fn a_loop_of_output_ends_whatever_the_script_claims() {
    let projection = projection(declaration("$all"));
    for (fan_out, generations) in [(1, 16), (3, 10), (10_000, 1)] {
        let forged = Some(r#"{"$amplification":1,"$v":"1:0:0:4"}"#.to_owned());
        let output =
            Output::Event { stream: "s".into(), event_type: "T".into(), data: "{}".into(), metadata: forged };
        let outputs = vec![(0, output); fan_out];
        let child = |event: &Event| {
            let emitted =
                projection.emit(&Declaration::default(), &input(event.clone()), false, &outputs).ok()?;
            Some(Event { metadata: emitted[0].metadata.clone(), ..event.clone() })
        };
        let line = Vec::from_iter(std::iter::successors(Some(Event::sample("s", 0, 1)), child).take(99));
        assert_eq!(line.len() - 1, generations);
        assert!(projection.has_emitted(&line[1]) && !projection.has_emitted(&line[0]));
    }
}

#[test]
fn hiding_cannot_reach_an_event_that_comes_later() {
    let (stream, id) = (StreamName::new("s").unwrap(), EventId(uuid::Uuid::from_u128(1)));
    let state = StreamState { last: Some(Revision(4)), ..StreamState::default() };
    let clearing = Some(Clearing::Delete { emitted_streams: true });
    let deleted = Projection { clearing, ..projection(declaration("$all")) };
    let whole = deleted.hide(&stream, &state, None, Revision(4), id);
    assert_eq!(
        whole,
        Some(Write::Delete { stream: stream.clone(), expected: Expected::Revision(Revision(4)) })
    );
    let part = deleted.hide(&stream, &state, None, Revision(1), id).unwrap();
    assert_eq!(part.parts()[0].events[0].data, r#"{"$tb":2}"#);
    assert!(!deleted.hides_output_in(&StreamName::new("$projections-p-result").unwrap()));
}

#[test]
fn no_event_stops_a_system_projection_and_nobody_else_writes_its_streams() {
    let system = SystemProjection::ByCorrelationId;
    let long = format!(r#"{{"$correlationId":"{}"}}"#, "x".repeat(3_000));
    let metadata =
        [r#"{"$correlationId":"a"}"#.to_owned(), long, "[".into(), r#"{"$correlationId":"\u0000"}"#.into()];
    let inputs =
        metadata.map(|metadata| input(Event { metadata: metadata.into(), ..Event::sample("s", 3, 1) }));
    let outcome = system.handle(&Job { inputs: inputs.into(), ..Job::declare(&system.initial().query.text) });
    let link =
        Output::Event { stream: "$bc-a".into(), event_type: "$>".into(), data: "3@s".into(), metadata: None };
    assert_eq!((outcome.count, outcome.outputs), (4, vec![(0, link)]));

    let write = Write::append(StreamName::new("$bc-a").unwrap(), Expected::Any, Vec::new());
    assert!(write.validate(None).is_err() && write.validate(Some(ReservedStreams::SystemLinks)).is_ok());
    assert!(SystemProjection::ByCategory.query("last\n-").is_err());
    assert!(SystemProjection::ByCategory.query("\u{feff}first\n-\n").is_ok());
}

#[test]
fn long_names_have_keys_that_fit_and_differ() {
    let [a, b] = ["a", "b"].map(|end| Keys(u64::MAX).partition(&("é".repeat(999) + end)));
    assert!(a != b && a.len() < crate::STATE_KEY_BYTES_MAX - 100 && Keys(u64::MAX).partitions().contains(&a));
}
