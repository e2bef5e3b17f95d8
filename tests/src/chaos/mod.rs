//! Three nodes and their PostgreSQL under load, while things go wrong. `cargo xtask chaos` sets the seed and
//! the length. The seed fixes the faults and the clients' choices, but not their timing.

mod actor;
mod faults;
mod history;
mod kurrent;
mod projection;
mod sql;
mod xmtp;

use std::collections::BTreeMap;
use std::env;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::actor::Actor;
use self::faults::{Deployment, FAULTS, Fault};
use self::history::{Entry, History, Outcome, Source};
use crate::harness::{Server, eventually};
use crate::postgres_faults::until_readiness_is;
use crate::{groups, indexes};

const WRITERS: usize = 6;
const SQL_WRITERS: usize = 2;
/// For readers to finish once all is calm. Whoever has not by then has lost events.
const CATCH_UP_MAX: Duration = Duration::from_secs(120);

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|number| number.parse().unwrap())
}

/// Without a length, it inflicts each kind of fault once.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_promises_hold_while_things_go_wrong() {
    let seed = setting("LEAT_CHAOS_SEED").unwrap_or_else(|| fastrand::u32(..).into());
    let length = Duration::from_secs(setting("LEAT_CHAOS_SECONDS").unwrap_or(0));
    eprintln!("cargo xtask chaos --seed {seed} --duration {}s", length.as_secs());
    let mut random = fastrand::Rng::with_seed(seed);
    let mut deployment = Deployment::start(&["--xmtp-originator", &xmtp::ORIGINATOR.to_string()]).await;
    define_group(deployment.servers().next().unwrap()).await;
    projection::create(deployment.servers().next().unwrap()).await;
    let mut director = Actor::new(random.fork(), deployment.addresses());
    sql::create_tables(&deployment.database_url()).await;
    let (writers, mut readers) = start_clients(&mut director, &deployment.database_url());

    let (began, mut survived) = (Instant::now(), BTreeMap::<Fault, usize>::new());
    while survived.is_empty() || began.elapsed() < length {
        let mut round = FAULTS.to_vec();
        random.shuffle(&mut round);
        while !round.is_empty() {
            until_appends_flow(&director).await;
            let together = round.split_off(round.len().saturating_sub(1 + usize::from(random.u8(..3) == 0)));
            deployment.suffer(&together, &mut random).await;
            together.into_iter().for_each(|fault| *survived.entry(fault).or_default() += 1);
        }
    }
    until_appends_flow(&director).await;
    director.calm.cancel();
    writers.join_all().await;

    let log = final_log(&deployment, &director).await;
    while let Some(ended) = readers.try_join_next() {
        ended.unwrap();
    }
    let history = History { jumps: deployment.jumps(), ..director.history().clone() };
    assert!((1..=survived[&Fault::Jump]).contains(&history.jumps.len()), "{:?}", history.jumps);
    history.check(&log).unwrap();
    report(&survived, &history, &log, began.elapsed());
    let emitted = projection::check(deployment.servers().next().unwrap(), &log).await;
    eprintln!("Checked {emitted} events of the projection");
}

async fn define_group(server: &Server) {
    indexes::create(server, indexes::definition("even", "record => record.value?.even === true", vec![]))
        .await;
    let ordered = groups::create_raw(server, kurrent::INDEX, groups::GROUP, |settings| {
        settings.consumer_strategy = "Ordered".into();
        // A parked event would hold its stream for good.
        settings.max_retry_count = i32::MAX;
    });
    ordered.await.unwrap();
}

fn start_clients(director: &mut Actor, database_url: &str) -> (JoinSet<()>, JoinSet<()>) {
    let (mut writers, mut readers) = (JoinSet::new(), JoinSet::new());
    for _ in 0..WRITERS {
        writers.spawn(kurrent::write(director.another()));
    }
    writers.spawn(kurrent::write_in_bulk(director.another()));
    for _ in 0..SQL_WRITERS {
        writers.spawn(sql::write(director.another(), database_url.into()));
    }
    for source in [Source::Log, Source::Category("account"), Source::Index] {
        readers.spawn(kurrent::subscribe(director.another(), source));
        readers.spawn(kurrent::consume(director.another(), groups::GROUP));
    }
    for name in ["one session", "another session"] {
        writers.spawn(xmtp::publish(director.another()));
        readers.spawn(xmtp::follow(director.another(), name));
    }
    (writers, readers)
}

/// So that each fault meets traffic, and so that one from which the nodes do not recover fails the run.
async fn until_appends_flow(director: &Actor) {
    // The deadline is for each step, since a busy machine is slow without being stuck.
    for _ in 0..5 {
        let before = director.history().fresh_reads.len();
        eventually("appends flow again", async || director.history().fresh_reads.len() >= before + 10).await;
    }
}

/// The log, once every node has the same and the readers have had their time.
async fn final_log(deployment: &Deployment, director: &Actor) -> Vec<Entry> {
    for server in deployment.servers() {
        until_readiness_is(server, 204).await;
    }
    let deadline = Instant::now() + CATCH_UP_MAX;
    loop {
        let mut logs = Vec::new();
        for server in deployment.servers() {
            logs.push(kurrent::whole_log(server).await);
        }
        // An abandoned append may still land between two of these reads.
        logs.dedup();
        let is_late = Instant::now() > deadline;
        match &mut logs[..] {
            [Some(log)]
                if is_late || (director.history().has_caught_up(log) && projection::has_caught_up(log)) =>
            {
                return std::mem::take(log);
            }
            _ => assert!(!is_late, "the nodes do not agree on the log"),
        }
        sleep(Duration::from_millis(500)).await;
    }
}

fn report(survived: &BTreeMap<Fault, usize>, history: &History, log: &[Entry], took: Duration) {
    let count = |is: fn(Outcome) -> bool| history.appends.iter().filter(|append| is(append.outcome)).count();
    eprintln!("Survived {} faults in {took:.0?}: {survived:?}", survived.values().sum::<usize>());
    eprintln!(
        "Checked {} events, of {} acknowledged, {} refused and {} unanswered appends",
        log.len(),
        count(|outcome| matches!(outcome, Outcome::Acknowledged(_))),
        count(|outcome| outcome == Outcome::Refused),
        count(|outcome| outcome == Outcome::Unknown),
    );
    eprintln!(
        "Checked {} deliveries to subscribers, {} to the group, and {} reads",
        history.subscribers.values().map(Vec::len).sum::<usize>(),
        history.group.iter().filter(|step| matches!(step, history::GroupStep::Delivered(_))).count(),
        history.fresh_reads.len(),
    );
}
