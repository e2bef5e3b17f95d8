//! The node's background tasks: who watches them, and in which order they stop.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

/// When a task stops. Stopping a stage also stops the stages listed before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Subscriptions, groups, indexers and the like. Once this stops, the node is not ready.
    Serving,
    /// The writer and the heartbeat, which groups need for their last saves.
    Writing,
    /// Tasks that calls still under way depend on. They last as long as the process.
    Process,
}

/// If a task panics, [`Stage::Serving`] stops: a node without one of its tasks would only look healthy.
#[derive(Clone)]
pub struct Tasks(Arc<Shared>);

struct Shared {
    /// In the order of [`Stage`].
    stages: [Scope; 3],
    first_to_die: OnceLock<&'static str>,
}

struct Scope {
    stop: CancellationToken,
    tracker: TaskTracker,
}

impl Default for Tasks {
    fn default() -> Self {
        let process = CancellationToken::new();
        let writing = process.child_token();
        let serving = writing.child_token();
        let stages = [serving, writing, process].map(|stop| Scope { stop, tracker: TaskTracker::new() });
        Self(Arc::new(Shared { stages, first_to_die: OnceLock::new() }))
    }
}

impl Tasks {
    /// Runs `task` until it ends, or drops it when its stage stops.
    pub fn spawn(&self, stage: Stage, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let stop = self.scope(stage).stop.clone();
        self.spawn_graceful(stage, name, stop.run_until_cancelled_owned(task).map(drop));
    }

    /// For a task that has work to finish. It must watch [`Self::stopping`] itself.
    pub(crate) fn spawn_graceful<T: Send + 'static>(
        &self,
        stage: Stage,
        name: &'static str,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let tasks = self.clone();
        let watched = AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
            outcome.unwrap_or_else(|panic| {
                tracing::error!(task = name, "a task has died, so this node stops serving");
                tasks.0.first_to_die.get_or_init(|| name);
                tasks.scope(Stage::Serving).stop.cancel();
                resume_unwind(panic)
            })
        });
        self.scope(stage).tracker.spawn(watched)
    }

    /// For a task that serves one call. It ends when its handle is dropped.
    pub(crate) fn spawn_for_call<T: Send + 'static>(
        &self,
        name: &'static str,
        task: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.spawn_graceful(Stage::Process, name, task))
    }

    /// Stops the stage and waits for its tasks. False if some had not ended in time.
    pub async fn stop(&self, stage: Stage, patience: Duration) -> bool {
        let Scope { stop, tracker } = self.scope(stage);
        stop.cancel();
        tracker.close();
        timeout(patience, tracker.wait()).await.is_ok()
    }

    pub async fn stopping(&self, stage: Stage) {
        self.scope(stage).stop.cancelled().await;
    }

    pub fn is_stopping(&self, stage: Stage) -> bool {
        self.scope(stage).stop.is_cancelled()
    }

    /// The name of the task whose death stopped the node, if one did.
    pub fn dead_task(&self) -> Option<&'static str> {
        self.0.first_to_die.get().copied()
    }

    fn scope(&self, stage: Stage) -> &Scope {
        &self.0.stages[stage as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_task_that_dies_stops_serving_and_leaves_the_writer_for_the_last_saves() {
        let tasks = Tasks::default();
        tasks.spawn(Stage::Process, "finishes", async {});
        tasks.spawn(Stage::Process, "dies", async { panic!("a broken invariant") });
        tasks.stopping(Stage::Serving).await;
        assert_eq!(tasks.dead_task(), Some("dies"));
        assert!(!tasks.is_stopping(Stage::Writing));
    }

    #[tokio::test(start_paused = true)]
    async fn the_task_of_a_call_stops_serving_if_it_dies_and_not_if_it_is_dropped() {
        let tasks = Tasks::default();
        drop(tasks.spawn_for_call("dropped", std::future::pending::<()>()));
        assert_eq!(tasks.spawn_for_call("finishes", async { 7 }).await.unwrap(), 7);
        assert!(!tasks.is_stopping(Stage::Serving));
        let dies = tasks.spawn_for_call::<()>("dies", async { panic!("a broken invariant") });
        assert!(dies.await.unwrap_err().is_panic());
        assert!(tasks.is_stopping(Stage::Serving));
    }

    #[tokio::test(start_paused = true)]
    async fn stopping_drops_plain_tasks_and_waits_a_while_for_graceful_ones() {
        let tasks = Tasks::default();
        tasks.spawn(Stage::Serving, "plain", std::future::pending());
        tasks.spawn_graceful(Stage::Writing, "slow", tokio::time::sleep(PATIENCE * 3 / 2));
        assert!(!tasks.stop(Stage::Writing, PATIENCE).await);
        assert!(tasks.is_stopping(Stage::Serving) && !tasks.is_stopping(Stage::Process));
        assert!(tasks.stop(Stage::Serving, Duration::ZERO).await);
        assert!(tasks.stop(Stage::Writing, PATIENCE).await);
        assert_eq!(tasks.dead_task(), None);
    }
}
