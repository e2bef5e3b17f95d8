//! Keeps this node's copy of the policy current.

use std::sync::Arc;

use leat_domain::access::{Directory, Policy, SETTINGS_STREAM};
use leat_domain::{
    CounterNames, EventRef, FilterField, Offset, Pattern, Position, Source, Start, StreamName,
};

use crate::gate::Gate;
use crate::log::{PAGE_PAYLOADS, PAGE_ROWS, PolicyPositions};
use crate::ports::{ScavengeStore, StoreError};
use crate::runtime::{Backoff, Stage, Tasks};
use crate::{Caller, Error, Feed, Log, Page, Subscription, Update};

/// The users' stream has a subscription of its own, since `$all` leaves it out.
struct Feeds {
    users: Subscription,
    acls: Subscription,
}

/// Returns once the policy is in force.
pub(super) async fn start(
    store: Arc<dyn ScavengeStore>,
    tasks: &Tasks,
    feed: Feed,
    gate: Gate,
) -> Result<(), Error> {
    let mut feeds = load(&feed, &gate, store.as_ref()).await?;
    let task = async move {
        loop {
            let Feeds { users, acls } = feeds;
            let mut error = tokio::select! {
                error = follow(&gate, users, apply_users) => error,
                error = follow(&gate, acls, apply_acls) => error,
            };
            let mut backoff = Backoff::default();
            feeds = loop {
                if error == Error::ShuttingDown {
                    return;
                }
                tracing::warn!(%error, "users and ACLs must be loaded again; until then, every login is refused");
                install(&gate, Policy::default(), PolicyPositions::default());
                match load(&feed, &gate, store.as_ref()).await {
                    Ok(feeds) => break feeds,
                    Err(again) => error = again,
                }
                backoff.pause().await;
            };
        }
    };
    tasks.spawn(Stage::Serving, "policy", task);
    Ok(())
}

/// Returns whether the policy has changed.
type Apply = fn(&mut Policy, &mut PolicyPositions, &Page) -> Result<bool, Error>;

fn apply_users(policy: &mut Policy, progress: &mut PolicyPositions, page: &Page) -> Result<bool, Error> {
    for entry in &page.entries {
        policy.users.apply(&entry.event).map_err(|error| StoreError::Damaged(error.to_string()))?;
        progress.users = progress.users.max(entry.event.position);
    }
    Ok(true)
}

fn apply_acls(policy: &mut Policy, progress: &mut PolicyPositions, page: &Page) -> Result<bool, Error> {
    let mut has_changed = false;
    for entry in &page.entries {
        has_changed |= policy.apply(&entry.event);
    }
    progress.acls = position_before(page.next);
    Ok(has_changed)
}

fn position_before(offset: Offset) -> Position {
    Position(offset.0.saturating_sub(1))
}

async fn follow(gate: &Gate, mut feed: Subscription, apply: Apply) -> Error {
    loop {
        let page = match feed.next().await {
            Ok(Update::Page(page)) => page,
            Ok(Update::CaughtUp) => continue,
            Err(error) => return error,
        };
        // Both feeds run in one task, so nothing else changes the progress meanwhile.
        let mut progress = *gate.progress().borrow();
        match apply(gate.write().get_or_insert_default(), &mut progress, &page) {
            Ok(true) => gate.changes().send_replace(()),
            Ok(false) => {}
            Err(error) => return error,
        }
        gate.progress().send_replace(progress);
    }
}

fn install(gate: &Gate, policy: Policy, progress: PolicyPositions) {
    let _dropped_outside_the_lock = gate.write().replace(policy);
    gate.progress().send_replace(progress);
    gate.changes().send_replace(());
}

/// Subscribes first, so that no change can fall between the load and the feed. The feed may then repeat
/// events older than those loaded, so the policy counts only once the feed has caught up.
async fn load(feed: &Feed, gate: &Gate, store: &dyn ScavengeStore) -> Result<Feeds, Error> {
    let log = feed.log();
    let rules =
        Source::filtered(FilterField::Stream, Pattern::Prefixes(vec!["$$".into(), SETTINGS_STREAM.into()]))?;
    let mut acls = feed.subscribe(&Caller::Internal, rules, Start::End, false).await?;
    let mut users = feed
        .subscribe(&Caller::Internal, Source::Stream(Directory::stream()), Start::BEGINNING, false)
        .await?;
    let mut policy = Policy::default();
    let mut progress = PolicyPositions::at(position_before(acls.offset()));

    load_newest(log, &mut policy, vec![StreamName::new(SETTINGS_STREAM)?]).await?;
    // Every metadata stream has a retention rule, so `ruled_streams` lists them all. Their names start with `$$`, which
    // sorts right after this name.
    let mut after = StreamName::new(&format!("$#{}", char::MAX))?;
    while let names = store.ruled_streams(Some(after.clone()), PAGE_ROWS).await?
        && let Some(last) = names.last().filter(|_| names[0].as_str() < "$%")
    {
        after = last.clone();
        load_newest(log, &mut policy, names.into_iter().filter(StreamName::is_metadata).collect()).await?;
    }

    for (feed, apply) in [(&mut users, apply_users as Apply), (&mut acls, apply_acls)] {
        while let Update::Page(page) = feed.next().await? {
            apply(&mut policy, &mut progress, &page)?;
        }
    }
    install(gate, policy, progress);
    Ok(Feeds { users, acls })
}

/// Loads the newest event of each stream. If a scavenge removes one meanwhile, it has a successor, which the
/// subscription delivers.
async fn load_newest(log: &Log, policy: &mut Policy, streams: Vec<StreamName>) -> Result<(), Error> {
    let names = CounterNames {
        streams: streams.iter().map(StreamName::subject).collect(),
        ..CounterNames::default()
    };
    let states = log.store()?.counters(&names).await?.streams;
    let newest = streams.into_iter().zip(states).filter_map(|(stream, state)| {
        let revision = if stream.is_metadata() { state.last_metadata } else { state.last }?;
        Some(EventRef { stream, revision })
    });
    let mut wanted: Vec<EventRef> = newest.collect();
    while !wanted.is_empty() {
        let rows = log.store()?.fetch(&wanted, PAGE_PAYLOADS).await?;
        rows.iter().for_each(|row| _ = policy.apply(&row.event));
        let cut = rows.last().filter(|_| PAGE_PAYLOADS.is_spent(&rows)).map(|row| row.event.reference());
        wanted = wanted.into_iter().skip_while(|event| Some(event) != cut.as_ref()).skip(1).collect();
    }
    Ok(())
}
