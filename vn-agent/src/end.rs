//! Why a session ended.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Completed,
    ClientClosed,
    Refused,
    UpstreamLost,
    Violation,
    RecordingFailed,
    Revoked,
    Drained,
}

impl End {
    pub fn name(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::ClientClosed => "client-closed",
            Self::Refused => "refused",
            Self::UpstreamLost => "upstream-lost",
            Self::Violation => "protocol-violation",
            Self::RecordingFailed => "recording-failed",
            Self::Revoked => "tenant-revoked",
            Self::Drained => "drain-deadline",
        }
    }
}
