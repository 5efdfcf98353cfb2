//! Why a pass over a tenant stopped short.

/// A state, as a condition reports it: in one word, and in a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: &'static str,
    pub message: String,
}

impl Cause {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    /// Someone has to mend the VirtualCluster or its ClusterVersion.
    #[error("{}", .0.message)]
    Refused(Cause),
    /// The super cluster has yet to finish something.
    #[error("{}", .0.message)]
    Waiting(Cause),
    /// An object changed between a read and a write, which is not worth a report.
    #[error("another writer came first")]
    Overtaken,
    #[error("{0}")]
    Failed(String),
}

impl Halt {
    pub fn refused(reason: &'static str, message: impl Into<String>) -> Self {
        Self::Refused(Cause::new(reason, message))
    }

    pub fn waiting(reason: &'static str, message: impl Into<String>) -> Self {
        Self::Waiting(Cause::new(reason, message))
    }
}

impl From<rcgen::Error> for Halt {
    fn from(error: rcgen::Error) -> Self {
        Self::Failed(format!("can't issue a certificate: {error}"))
    }
}

/// Names the step that an API call was for.
pub trait During<T> {
    fn during(self, step: &str) -> Result<T, Halt>;
}

impl<T> During<T> for kube::Result<T> {
    fn during(self, step: &str) -> Result<T, Halt> {
        self.map_err(|error| match error {
            kube::Error::Api(status) if status.code == 409 => Halt::Overtaken,
            kube::Error::Api(status) => Halt::Failed(format!("can't {step}: {}", status.message)),
            other => Halt::Failed(format!("can't {step}: {}", anyhow::Error::new(other).root_cause())),
        })
    }
}
