//! The tasks that act for a tenant while it is connected.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const CLOSING_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Tasks {
    /// Asks them to finish what they are doing, shortly before they are ended.
    pub closing: CancellationToken,
    ended: CancellationToken,
    tracker: TaskTracker,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    /// Lets those finish that are quick, and returns once none runs.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tracker.close();
        let _ = tokio::time::timeout(CLOSING_TIME, self.tracker.wait()).await;
        self.ended.cancel();
        self.tracker.wait().await;
    }
}
