//! Tells a store that its caller is the writer or the watcher. Every append and every live reader waits for those two,
//! so none of their calls may queue behind readers for a connection.

tokio::task_local! {
    static PRIORITY: Priority;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Writer,
    Watcher,
}

impl Priority {
    /// Every call that `work` makes to a store has this priority, unless it is made in another task.
    pub async fn scope<T>(self, work: impl Future<Output = T>) -> T {
        PRIORITY.scope(self, work).await
    }

    pub fn of_caller() -> Option<Self> {
        PRIORITY.try_with(|priority| *priority).ok()
    }
}
