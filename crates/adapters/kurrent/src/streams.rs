//! What becomes of each of KurrentDB's streams, and of stream metadata that it reads otherwise than Leat.

use leat_domain::access::Policy;
use leat_domain::import::{Notes, Topic};
use leat_domain::{ContentType, Event, Retention, json};
use serde_json::{Map, Value};

const LINKS: Topic = Topic::left_behind("links in $ce- and $et- streams, which Leat derives from the events");
const OTHER_LINKS: Topic = Topic::left_behind(
    "events of the system projections' other streams; enable those projections in Leat to have them again",
);
const PROJECTION_STATE: Topic = Topic::left_behind(
    "events about projections, whose definitions and last checkpoints are taken over instead",
);
const TAKEN_OTHERWISE: Topic =
    Topic::left_behind("events about groups, indexes and users, whose present state is taken over instead");
const BOOKKEEPING: Topic = Topic::left_behind("events of the server's own statistics and bookkeeping");
const CONNECTORS: Topic =
    Topic::left_behind("events of connectors and the schema registry, which Leat does not have");

const VOID_METADATA: Topic = Topic::changed(
    "metadata events with a value of the wrong type, whose rules KurrentDB ignores; they are labelled as binary, so \
     that Leat ignores them too",
);
const UNREADABLE_ACL: Topic = Topic::changed(
    "events with an ACL that Leat cannot parse; while one is the newest, only admins have access, so write it again",
);
const LINK_RETENTION: Topic = Topic::changed(
    "metadata events that limit the length or the age of a $ce- or $et- stream; Leat shows all of such a stream",
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate<'a> {
    Copied,
    /// The stream, or the metadata stream, of the user with this login name.
    User(&'a str),
    LeftBehind(Topic),
}

pub fn fate(stream: &str) -> Fate<'_> {
    if !stream.starts_with('$') {
        return Fate::Copied;
    }
    let subject = stream.strip_prefix("$$").unwrap_or(stream);
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| subject.starts_with(prefix));
    if let Some(login) = subject.strip_prefix("$user-") {
        Fate::User(login)
    } else if is_link_stream(subject) {
        // Their metadata can hold an ACL.
        if subject == stream { Fate::LeftBehind(LINKS) } else { Fate::Copied }
    } else if ["$streams", "$et", "$bc"].contains(&subject) || starts(&["$category-", "$bc-"]) {
        Fate::LeftBehind(OTHER_LINKS)
    } else if subject.starts_with("$projections-") {
        if subject.ends_with("-result") { Fate::Copied } else { Fate::LeftBehind(PROJECTION_STATE) }
    } else if let Some(group_stream) = subject.strip_prefix("$persistentsubscription-") {
        let is_copied = subject.ends_with("-parked") && !parks_anew(group_stream);
        if is_copied { Fate::Copied } else { Fate::LeftBehind(TAKEN_OTHERWISE) }
    } else if ["$persistentSubscriptionConfig", "$all-indexes", "$users"].contains(&subject)
        || starts(&["$UserIndex-", "$users-"])
    {
        Fate::LeftBehind(TAKEN_OTHERWISE)
    } else if ["$epoch-information", "$policies", "$authorization-policy-settings"].contains(&subject)
        || starts(&["$stats-", "$scavenges", "$scavengePoints", "$auto-scavenge", "$autoscavenge"])
    {
        Fate::LeftBehind(BOOKKEEPING)
    } else if starts(&["$connectors", "$registry"]) {
        Fate::LeftBehind(CONNECTORS)
    } else {
        Fate::Copied
    }
}

/// Whether the parked events of a group, named `SOURCE::GROUP`, need new links. The log leaves out those of `$all`. Those
/// of a `$ce-` or `$et-` stream can point to its links, which Leat does not store.
pub fn parks_anew(group: &str) -> bool {
    group.starts_with("$all::") || is_link_stream(group)
}

pub fn is_link_stream(stream: &str) -> bool {
    stream.starts_with("$ce-") || stream.starts_with("$et-")
}

/// Notes rules and ACLs that act otherwise in Leat, and keeps Leat from hiding events that KurrentDB shows.
pub fn review_rules(event: &mut Event, notes: &mut Notes) {
    if !Policy::depends_on(&event.stream) {
        return;
    }
    let subject = event.stream.subject();
    if Policy::cannot_parse(event) {
        notes.add(UNREADABLE_ACL, subject.as_str());
    }
    let rules = Retention::from_metadata(event.content_type, &event.data);
    if !event.stream.is_metadata() || rules == Retention::default() {
        return;
    }
    if json::parse(&event.data).is_ok_and(|document| is_void(&document)) {
        event.content_type = ContentType::Binary;
        notes.add(VOID_METADATA, subject.as_str());
    } else if is_link_stream(subject.as_str()) {
        notes.add(LINK_RETENTION, subject.as_str());
    }
}

/// KurrentDB ignores all of a document if one key that it knows has a value of the wrong type.
fn is_void(document: &Map<String, Value>) -> bool {
    let are_roles = |roles: &Value| {
        roles.is_string() || roles.as_array().is_some_and(|list| list.iter().all(Value::is_string))
    };
    document.iter().any(|(key, value)| match key.as_str() {
        "$maxCount" | "$maxAge" | "$tb" | "$cacheControl" => !value.is_i64(),
        "$tmp" => !value.is_boolean(),
        "$acl" => !value.as_object().is_some_and(|acl| {
            ["$r", "$w", "$d", "$mr", "$mw"].iter().filter_map(|key| acl.get(*key)).all(are_roles)
        }),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_users_and_their_projections_wrote_is_copied() {
        for stream in [
            "order-1",
            "$$order-1",
            "$mine",
            "$settings",
            "$$$all",
            "$$$ce-order",
            "$projections-sum-result",
            "$persistentsubscription-order-1::g-parked",
        ] {
            assert_eq!(fate(stream), Fate::Copied, "{stream}");
        }
        for stream in
            ["$ce-order", "$$$stats-a:2113", "$projections-sum", "$$$persistentsubscription-$all::g-parked"]
        {
            assert!(matches!(fate(stream), Fate::LeftBehind(_)), "{stream}");
        }
        assert_eq!([fate("$user-ann"), fate("$$$user-ann")], [Fate::User("ann"); 2]);
    }
}
