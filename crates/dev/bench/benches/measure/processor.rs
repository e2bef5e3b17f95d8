//! Whose work a measurement is: PostgreSQL's, the server's or the client's.

use std::fs::read_to_string;

use anyhow::{Context, Result};
use rustix::param::clock_ticks_per_second;

use crate::lab::Lab;
use crate::report::Name;
use crate::server::Server;

const PARTIES: [&str; 3] = ["PostgreSQL", "server", "client"];

/// Runs `work`, and records the processor time that each party took for one of its events.
pub async fn share_out<T>(
    lab: &mut Lab,
    server: &Server,
    (title, case): Name<'_>,
    events: u64,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let before = micros(lab, server)?;
    let outcome = work.await?;
    for ((party, after), before) in PARTIES.into_iter().zip(micros(lab, server)?).zip(before) {
        lab.report.record((title, &format!("{case}: {party}")), (after - before) / events as f64);
    }
    Ok(outcome)
}

fn micros(lab: &Lab, server: &Server) -> Result<[f64; 3]> {
    let postmaster = lab.postgres.process_id().context("PostgreSQL is not running")?;
    let backends = read_to_string(format!("/proc/{postmaster}/task/{postmaster}/children"))?;
    // A backend that has ended counts with the postmaster, which has waited for it.
    let running: u64 =
        backends.split_whitespace().filter_map(|id| Ticks::of(id).ok()).map(|ticks| ticks.own).sum();
    let Ticks { own, of_ended_children } = Ticks::of(postmaster)?;
    let ticks =
        [running + own + of_ended_children, Ticks::of(server.process_id())?.own, Ticks::of("self")?.own];
    Ok(ticks.map(|ticks| ticks as f64 * 1e6 / clock_ticks_per_second() as f64))
}

/// In user space and in the kernel together.
struct Ticks {
    own: u64,
    of_ended_children: u64,
}

impl Ticks {
    fn of(process: impl std::fmt::Display) -> Result<Self> {
        let stat = read_to_string(format!("/proc/{process}/stat"))?;
        // proc_pid_stat(5): the times are fields 14 to 17, and the name, which may have spaces, is field 2.
        let after_name = stat.rsplit_once(')').context("the process has no name")?.1;
        let times = after_name
            .split_whitespace()
            .skip(11)
            .take(4)
            .map(str::parse)
            .collect::<Result<Vec<u64>, _>>()?;
        let [user, system, children_user, children_system] = times[..] else {
            anyhow::bail!("the kernel reports no times")
        };
        Ok(Self { own: user + system, of_ended_children: children_user + children_system })
    }
}
