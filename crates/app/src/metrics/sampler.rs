//! Measures as many subjects as one snapshot has time for, and keeps the last values of the others.

use std::collections::BTreeMap;
use std::future::ready;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

/// After this no further measurement begins. Cutting one short would cost its database connection.
const BUDGET: Duration = Duration::from_secs(2);
/// Each measurement takes a database connection, and most of those must stay free for clients.
const AT_ONCE: usize = 2;
/// Values older than this are no longer reported.
const AGE_MAX: Duration = Duration::from_secs(300);

pub struct MetricsSampler<Subject, Values>(BTreeMap<Subject, Sample<Values>>);

struct Sample<Values> {
    /// The start of the last try, even one that failed or hung. Otherwise that subject would always go first.
    tried: Option<Instant>,
    values: Option<(Instant, Values)>,
}

impl<Subject: Ord + Clone, Values: Clone> MetricsSampler<Subject, Values> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Sets the subjects to measure, and forgets all others.
    pub fn set_subjects(&mut self, subjects: impl IntoIterator<Item = Subject>) {
        let mut before = std::mem::take(&mut self.0);
        for subject in subjects {
            let sample = before.remove(&subject).unwrap_or(Sample { tried: None, values: None });
            self.0.insert(subject, sample);
        }
    }

    /// Measures subjects until the budget is spent, longest-waiting first. Results so far are kept if
    /// this is cancelled.
    pub async fn measure<F: Future<Output = Option<Values>>>(
        &mut self,
        began: Instant,
        measure: impl Fn(Subject) -> F,
    ) {
        let mut due = Vec::from_iter(&mut self.0);
        due.sort_by_key(|(_, sample)| sample.tried);
        let mut tries = Vec::new();
        for (subject, sample) in due {
            let measure = &measure;
            tries.push(async move {
                sample.tried = Some(Instant::now());
                if let Some(values) = measure(subject.clone()).await {
                    sample.values = Some((Instant::now(), values));
                }
            });
        }
        let in_time = stream::iter(tries).take_while(|_| ready(began.elapsed() < BUDGET));
        in_time.for_each_concurrent(AT_ONCE, |measuring| measuring).await;
    }

    pub fn values(&self) -> Vec<(Subject, Values)> {
        let measured = self.0.iter().filter_map(|(subject, sample)| Some((subject, sample.values.clone()?)));
        let recent = measured.filter(|(_, (taken, _))| taken.elapsed() < AGE_MAX);
        recent.map(|(subject, (_, values))| (subject.clone(), values)).collect()
    }

    pub fn unmeasured_since(&self, began: Instant) -> usize {
        self.0
            .values()
            .filter(|sample| sample.values.as_ref().is_none_or(|(taken, _)| *taken < began))
            .count()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    /// Subjects below `hung` never answer, and the others take 100 ms. Returns how many were not reached.
    async fn snapshot(sampler: &mut MetricsSampler<u32, ()>, hung: u32) -> usize {
        sleep(Duration::from_secs(10)).await;
        let began = Instant::now();
        let measure = |subject| async move {
            sleep(if subject < hung { AGE_MAX } else { Duration::from_millis(100) }).await;
            Some(())
        };
        let ended = timeout(2 * BUDGET, sampler.measure(began, measure)).await;
        assert!(hung > 0 || ended.is_ok() && began.elapsed() <= BUDGET);
        sampler.unmeasured_since(began)
    }

    #[tokio::test(start_paused = true)]
    async fn snapshots_keep_to_their_budget_and_reach_all_between_them() {
        let mut sampler = MetricsSampler::new();
        for known in [40, 80, 100] {
            sampler.set_subjects(0..100);
            assert_eq!((snapshot(&mut sampler, 0).await, sampler.values().len()), (60, known));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn subjects_that_hang_do_not_starve_the_rest() {
        let mut sampler = MetricsSampler::new();
        sampler.set_subjects(0..10);
        assert_eq!([snapshot(&mut sampler, 2).await, snapshot(&mut sampler, 2).await], [10, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn values_go_with_their_subject_and_with_age() {
        let mut sampler = MetricsSampler::new();
        sampler.set_subjects([1, 2]);
        snapshot(&mut sampler, 0).await;
        sampler.set_subjects([2, 3]);
        assert_eq!(sampler.values(), [(2, ())]);
        sleep(AGE_MAX).await;
        assert_eq!(sampler.values(), []);
    }
}
