//! Measures in turn more subjects than one survey has time for.

use std::collections::BTreeMap;
use std::future::ready;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

/// After this no further measurement begins. Cutting one short would cost its database connection.
const BUDGET: Duration = Duration::from_secs(2);
/// Each takes a connection, of which most are to stay free for clients.
const AT_ONCE: usize = 2;
/// How long figures stand in for those that there was no time to take.
const AGE_MAX: Duration = Duration::from_secs(300);

pub struct Rota<Subject, Figures>(BTreeMap<Subject, Turn<Figures>>);

struct Turn<Figures> {
    /// Also of a try that failed or never ended, which must not keep its place at the front.
    tried: Option<Instant>,
    figures: Option<(Instant, Figures)>,
}

impl<Subject: Ord + Clone, Figures: Clone> Rota<Subject, Figures> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Forgets any other subject.
    pub fn set_subjects(&mut self, subjects: impl IntoIterator<Item = Subject>) {
        let mut before = std::mem::take(&mut self.0);
        for subject in subjects {
            let turn = before.remove(&subject).unwrap_or(Turn { tried: None, figures: None });
            self.0.insert(subject, turn);
        }
    }

    /// Those that have waited longest go first. What was measured is kept if this is cancelled.
    pub async fn measure<F: Future<Output = Option<Figures>>>(
        &mut self,
        began: Instant,
        measure: impl Fn(Subject) -> F,
    ) {
        let mut due = Vec::from_iter(&mut self.0);
        due.sort_by_key(|(_, turn)| turn.tried);
        let mut tries = Vec::new();
        for (subject, turn) in due {
            let measure = &measure;
            tries.push(async move {
                turn.tried = Some(Instant::now());
                if let Some(figures) = measure(subject.clone()).await {
                    turn.figures = Some((Instant::now(), figures));
                }
            });
        }
        let in_time = stream::iter(tries).take_while(|_| ready(began.elapsed() < BUDGET));
        in_time.for_each_concurrent(AT_ONCE, |measuring| measuring).await;
    }

    pub fn figures(&self) -> Vec<(Subject, Figures)> {
        let measured = self.0.iter().filter_map(|(subject, turn)| Some((subject, turn.figures.clone()?)));
        let recent = measured.filter(|(_, (taken, _))| taken.elapsed() < AGE_MAX);
        recent.map(|(subject, (_, figures))| (subject.clone(), figures)).collect()
    }

    pub fn unmeasured_since(&self, began: Instant) -> usize {
        self.0.values().filter(|turn| turn.figures.as_ref().is_none_or(|(taken, _)| *taken < began)).count()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    /// Subjects below `hung` never answer, and the others take 100 ms. Returns how many were not reached.
    async fn survey(rota: &mut Rota<u32, ()>, hung: u32) -> usize {
        sleep(Duration::from_secs(10)).await;
        let began = Instant::now();
        let measure = |subject| async move {
            sleep(if subject < hung { AGE_MAX } else { Duration::from_millis(100) }).await;
            Some(())
        };
        let ended = timeout(2 * BUDGET, rota.measure(began, measure)).await;
        assert!(hung > 0 || ended.is_ok() && began.elapsed() <= BUDGET);
        rota.unmeasured_since(began)
    }

    #[tokio::test(start_paused = true)]
    async fn surveys_keep_to_their_budget_and_reach_all_between_them() {
        let mut rota = Rota::new();
        for known in [40, 80, 100] {
            rota.set_subjects(0..100);
            assert_eq!((survey(&mut rota, 0).await, rota.figures().len()), (60, known));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn subjects_that_hang_do_not_starve_the_rest() {
        let mut rota = Rota::new();
        rota.set_subjects(0..10);
        assert_eq!([survey(&mut rota, 2).await, survey(&mut rota, 2).await], [10, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn figures_go_with_their_subject_and_with_age() {
        let mut rota = Rota::new();
        rota.set_subjects([1, 2]);
        survey(&mut rota, 0).await;
        rota.set_subjects([2, 3]);
        assert_eq!(rota.figures(), [(2, ())]);
        sleep(AGE_MAX).await;
        assert_eq!(rota.figures(), []);
    }
}
