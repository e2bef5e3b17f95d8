use uuid::Uuid;

use super::*;
use crate::{
    ContentType, Event, EventId, Expected, NewEvent, Retention, Revision, Source, StreamName, StreamState,
    Write,
};

fn name(text: &str) -> LoginName {
    LoginName::new(text).unwrap()
}

fn stream(text: &str) -> StreamName {
    StreamName::new(text).unwrap()
}

fn hash() -> PasswordHash {
    PasswordHash("hash".into())
}

fn appending(to: &str, json: &str) -> Write {
    Write::append(
        stream(to),
        Expected::Any,
        vec![NewEvent { data: json.to_owned().into(), ..NewEvent::sample(1) }],
    )
}

struct World(Policy);

impl World {
    /// With the users `root`, `op`, `ann` of the group `sales`, and `bob`.
    fn new() -> Self {
        let mut world = Self(Policy::default());
        for (user, groups) in
            [("root", &[ADMINS][..]), ("op", &[OPERATORS]), ("ann", &["sales"]), ("bob", &[])]
        {
            let groups = groups.iter().map(ToString::to_string).collect();
            world.change(user, UserChange::Create(Profile { groups, ..Profile::default() }, hash())).unwrap();
        }
        world
    }

    fn change(&mut self, user: &str, change: UserChange) -> Result<(), AccessError> {
        let users = &mut self.0.users;
        let data = users.plan(&name(user), change, EventId(Uuid::max()))?.parts()[0].events[0].data.clone();
        users.apply(&Event { data, ..Event::sample(USERS_STREAM, users.next_revision().0, 1) })
    }

    fn store(&mut self, stream: &str, json: &str) -> bool {
        self.0.apply(&Event { data: json.to_owned().into(), ..Event::sample(stream, 0, 1) })
    }

    fn login(&self, user: &str) -> Login {
        Login { name: name(user), epoch: self.0.users.account(&name(user)).unwrap().epoch }
    }

    fn who_may(&self, action: Action<'_>) -> String {
        assert_eq!(self.0.check(None, action), Err(AccessError::LoginNeeded));
        let may = |user: &&str| self.0.check(Some(&self.login(user)), action).is_ok();
        Vec::from_iter(["root", "op", "ann", "bob"].into_iter().filter(may)).join(" ")
    }

    fn readers(&self, source: &str) -> String {
        self.who_may(Action::Read(&Source::named(source).unwrap()))
    }

    fn writers(&self, to: &str) -> String {
        self.who_may(Action::Write(&appending(to, "{}")))
    }

    /// Who may replace the metadata `old` of the stream `a` by one append of all of `new`.
    fn changers(&self, old: &str, new: &[&str]) -> String {
        let json = |text: &str| Event { data: text.to_owned().into(), ..Event::sample("$$a", 0, 1) };
        let retention = Retention::from_metadata(ContentType::Json, old.as_bytes());
        let state = StreamState { last_metadata: Some(Revision::ZERO), retention, ..StreamState::default() };
        let events =
            Vec::from_iter(new.iter().map(|new| NewEvent { data: json(new).data, ..NewEvent::sample(1) }));
        let may = |user: &&str| {
            let author = self.0.author(Some(&self.login(user))).unwrap();
            author.is_none_or(|author| author.check(&stream("a"), &state, Some(&json(old)), &events).is_ok())
        };
        Vec::from_iter(ALL.split(' ').filter(may)).join(" ")
    }

    fn refusal(&self, write: &Write) -> String {
        self.0.check(Some(&self.login("root")), Action::Write(write)).unwrap_err().to_string()
    }
}

const ALL: &str = "root op ann bob";

#[test]
fn by_default_user_streams_are_open_and_system_streams_are_for_admins() {
    let world = World::new();
    for open in ["order-1", "$$order-1"] {
        assert_eq!([world.readers(open), world.writers(open)], [ALL; 2]);
    }
    for closed in ["$all", "$idx-all", "$idx-user-a:x=1", "$ce-order", "$settings", "$$$settings"] {
        assert_eq!([world.readers(closed), world.writers(closed)], ["root"; 2]);
    }
    assert_eq!(world.who_may(Action::Inspect), ALL);
    assert_eq!(world.who_may(Action::Operate), "root op");
    assert_eq!(world.who_may(Action::ManageUsers), "root");
    assert_eq!(world.who_may(Action::UseAccount(&name("bob"))), "root bob");
}

#[test]
fn each_permission_comes_from_the_stream_then_the_settings_then_the_default() {
    let mut world = World::new();
    assert!(world.store("$settings", r#"{"$userStreamAcl": {"$r": "op", "$w": ["$ops", "bob"]}}"#));
    assert!(world.store(
        "$$a",
        "\u{feff}{\"$acl\": {\"$r\": \"sales\", \"$w\": null, \"$d\": \"bob\", \"$mw\": []}}\r\n"
    ));
    assert_eq!([world.readers("a"), world.writers("a")], ["root ann", "root op bob"]);
    assert_eq!([world.readers("$$a"), world.writers("$$a")], [ALL, "root"]);
    let tombstone = Write::Tombstone { stream: stream("a"), expected: Expected::Any };
    assert_eq!(world.who_may(Action::Write(&tombstone)), "root bob");

    assert!(world.store("$$a", "{}") && !world.store("$$a", r#"{"$maxCount": 1}"#));
    assert_eq!(world.readers("a"), "root op");
    assert!(!world.store("$settings-old", r#"{"$acl": {"$r": "$all"}}"#));
}

#[test]
fn without_a_grant_an_acl_can_only_be_narrowed_and_only_by_those_with_every_right() {
    let old = r#"{"$acl": {"$r": ["sales", "op"], "$d": ["sales", "bob"]}}"#;
    for (new, allowed) in [
        (r#"{"$acl": {"$r": ["sales", "op"], "$d": ["sales", "bob"]}, "note": 1}"#, ALL),
        (r#"{"$acl": {"$r": "sales", "$d": [], "$w": "bob", "$mw": "$admins"}}"#, "root ann"),
        (r#"{"$acl": {"$r": "ann", "$d": "ann"}}"#, "root ann"),
        (r#"{"$acl": "$systemStreamAcl"}"#, "root ann"),
        (r#"{"$acl": {"$r": ["sales", "bob"], "$d": []}}"#, "root"),
        (r#"{"$acl": {"$r": "$all", "$d": []}}"#, "root"),
        (r#"{"$acl": {"$r": "sales"}}"#, "root"),
        (r#"{"$acl": {"$r": "sales", "$d": [], "$mw": "ann"}}"#, "root"),
        (r#"{"$acl": "$userStreamAcl"}"#, "root"),
        ("{}", "root"),
        ("not json", "root"),
    ] {
        assert_eq!(World::new().changers(old, &[new]), allowed, "{new}");
    }
}

#[test]
fn without_a_grant_any_change_of_retention_takes_the_right_to_delete() {
    let mut world = World::new();
    world.store("$settings", r#"{"$userStreamAcl": {"$d": "bob"}}"#);
    let rules = ["{}", r#"{"$maxCount": 1}"#, r#"{"$maxCount": 2}"#, r#"{"$maxAge": 1}"#, r#"{"$tb": 1}"#];
    for old in rules {
        for new in rules {
            let allowed = if old == new { ALL } else { "root bob" };
            assert_eq!(world.changers(old, &[new]), allowed, "{old} to {new}");
        }
    }
}

#[test]
fn the_defaults_bind_an_author_as_the_streams_own_acl_does() {
    let mut world = World::new();
    world.store(
        "$settings",
        r#"{"$userStreamAcl": {"$r": "sales"}, "$systemStreamAcl": {"$r": "ann", "$mw": "ann"}}"#,
    );
    assert_eq!(world.changers("{}", &[r#"{"$acl": {"$r": "bob"}}"#]), "root");
    assert_eq!(world.changers("{}", &[r#"{"$acl": "$systemStreamAcl"}"#]), "root");
    world.store("$settings", r#"{"$userStreamAcl": {"$r": "sales", "$d": [], "$mw": "bob"}}"#);
    assert_eq!(world.changers("{}", &[r#"{"$acl": {"$r": "bob"}, "$tb": 9}"#]), "root bob");
}

#[test]
fn each_event_of_an_append_is_checked_against_the_one_before() {
    let world = World::new();
    let private = r#"{"$acl": {"$r": "ann"}}"#;
    let owned = r#"{"$acl": {"$r": "ann", "$mw": "ann"}}"#;
    assert_eq!(world.changers("{}", &[owned]), ALL);
    assert_eq!(world.changers("{}", &[owned, "{}"]), "root ann");
    assert_eq!(world.changers(private, &[private, "{}"]), "root");
    assert_eq!(world.changers(private, &["{}", private]), "root");
}

#[test]
fn a_user_who_may_neither_write_nor_delete_may_write_no_metadata() {
    let mut world = World::new();
    let acl = r#"{"$acl": {"$w": "ann", "$d": "bob"}}"#;
    world.store("$$a", acl);
    assert_eq!([world.writers("$$a"), world.changers(acl, &[acl])], ["root ann bob"; 2]);
}

#[test]
fn names_are_for_readers_of_the_source_and_for_operators() {
    let mut world = World::new();
    world.store("$$$idx-user-a", r#"{"$acl": {"$r": "ann"}}"#);
    let monitors = |name| world.who_may(Action::Monitor(&Source::named(name).unwrap()));
    assert_eq!(["order-1", "$idx-user-a:x", "$idx-user-b"].map(monitors), [ALL, "root op ann", "root op"]);
}

#[test]
fn an_acl_can_name_a_default() {
    let mut world = World::new();
    world.store("$$a", r#"{"$acl": "$systemStreamAcl"}"#);
    world.store("$$b", r#"{"$acl": "$userStreamAcl"}"#);
    assert_eq!([world.readers("a"), world.readers("b")], ["root", ALL]);
}

#[test]
fn one_index_can_be_granted() {
    let mut world = World::new();
    world.store("$$$idx-user-a", r#"{"$acl": {"$r": "ann"}}"#);
    assert_eq!([world.readers("$idx-user-a"), world.readers("$idx-user-a:x=1")], ["root ann"; 2]);
    assert_eq!([world.readers("$idx-user-ab"), world.readers("$all")], ["root"; 2]);
}

#[test]
fn an_append_needs_each_stream_and_a_check_needs_reading() {
    let mut world = World::new();
    world.store("$$checked", r#"{"$acl": {"$r": ["ann", "bob"], "$w": []}}"#);
    world.store("$$second", r#"{"$acl": {"$w": ["op", "bob"]}}"#);
    let events = ["first", "second"].map(|name| (stream(name), NewEvent::sample(1)));
    let write = Write::append_across(vec![(stream("checked"), Expected::Exists)], events.into()).unwrap();
    assert_eq!(world.who_may(Action::Write(&write)), "root bob");
}

#[test]
fn a_malformed_acl_is_refused_and_if_stored_admits_only_admins() {
    for (to, json, cause) in [
        ("$$a", r#"{"$acl": {"$read": "ann"}}"#, "takes only $r"),
        ("$$a", r#"{"$acl": {"$r": [1]}}"#, "list of strings"),
        ("$$a", r#"{"$acl": "ann"}"#, "JSON object"),
        ("$settings", r#"{"userStreamAcl": {}}"#, "takes only $userStreamAcl"),
        ("$settings", "{", "JSON object"),
    ] {
        let mut world = World::new();
        assert!(world.refusal(&appending(to, json)).contains(cause), "{json}");
        world.store(to, json);
        assert_eq!([world.readers("a"), world.writers("$$a")], ["root"; 2], "{json}");
    }
}

#[test]
fn the_settings_cannot_be_made_to_vanish() {
    let delete = Write::Delete { stream: stream("$settings"), expected: Expected::Any };
    for write in [delete, appending("$$$settings", r#"{"$maxAge": 1}"#)] {
        assert!(World::new().refusal(&write).contains("cannot be deleted"));
    }
}

#[test]
fn ended_logins_stay_ended() {
    use UserChange::*;
    for changes in [
        vec![SetPassword(hash(), None)],
        vec![SetDisabled(true)],
        vec![SetDisabled(true), SetDisabled(false)],
        vec![Delete, Create(Profile::default(), hash())],
    ] {
        let mut world = World::new();
        let login = world.login("ann");
        world.change("ann", Update { full_name: Some("Ann".into()), groups: None }).unwrap();
        assert_eq!(world.0.check(Some(&login), Action::Inspect), Ok(()));
        changes.into_iter().for_each(|change| world.change("ann", change).unwrap());
        assert_eq!(world.0.check(Some(&login), Action::Inspect), Err(AccessError::Revoked(name("ann"))));
    }
}

#[test]
fn a_password_that_was_reset_meanwhile_is_not_the_current_one() {
    let mut world = World::new();
    let seen = Some(world.login("ann").epoch);
    world.change("ann", UserChange::SetPassword(hash(), None)).unwrap();
    assert_eq!(world.change("ann", UserChange::SetPassword(hash(), seen)), Err(AccessError::WrongPassword));
}

#[test]
fn the_last_admin_stays() {
    let demotion = UserChange::Update { full_name: None, groups: Some(Vec::new()) };
    for change in [UserChange::Delete, UserChange::SetDisabled(true), demotion] {
        let mut world = World::new();
        assert_eq!(world.change("root", change.clone()), Err(AccessError::LastAdmin(name("root"))));
        world.change("bob", UserChange::Reinstate(hash())).unwrap();
        assert_eq!(world.change("root", change), Ok(()));
    }
}

#[test]
fn names_that_could_mislead_are_refused() {
    for text in ["", "$admins", "a:b", "a\nb", &"n".repeat(USER_TEXT_BYTES_MAX + 1)] {
        assert!(LoginName::new(text).is_err(), "{text}");
    }
    let escape = UserChange::Update { full_name: Some("\u{1b}[2J".into()), groups: None };
    assert!(matches!(World::new().change("ann", escape), Err(AccessError::Invalid(_))));
}

#[test]
fn a_stored_user_reads_the_same_in_every_release() {
    let data = r#"{"name":"ann","account":{"profile":{"full_name":"Ann","groups":["a"]},"disabled":true,"password":"hash","epoch":3}}"#;
    let mut users = Directory::default();
    users.apply(&Event { data: data.into(), ..Event::sample(USERS_STREAM, 4, 9) }).unwrap();
    let profile = Profile { full_name: "Ann".into(), groups: vec!["a".into()] };
    let account = Account { profile, disabled: true, password: hash(), epoch: Revision(3) };
    assert_eq!(users.account(&name("ann")), Some(&account));
    assert!(!format!("{users:?} {:?}", Password::new("hash")).contains("hash"));
}
