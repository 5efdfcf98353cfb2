//! Why a connection is closed without having reached an apiserver.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    BadProxyHeader,
    /// Rubbish, too large, or ended too soon.
    BadHello,
    /// Too slow, or its place was needed.
    NoHello,
    UnknownName,
    SourceNotAllowed,
    SourceLimit,
    TenantLimit,
    /// This replica has as many connections as it takes.
    Full,
    /// The tenant is paused or being restored, or sleeps and this caller does not wake it.
    Stopped,
    StillWaking,
    Unreachable,
}

impl Refusal {
    pub const ALL: [Self; 11] = [
        Self::BadProxyHeader,
        Self::BadHello,
        Self::NoHello,
        Self::UnknownName,
        Self::SourceNotAllowed,
        Self::SourceLimit,
        Self::TenantLimit,
        Self::Full,
        Self::Stopped,
        Self::StillWaking,
        Self::Unreachable,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::BadProxyHeader => "bad_proxy_header",
            Self::BadHello => "bad_hello",
            Self::NoHello => "no_hello",
            Self::UnknownName => "unknown_name",
            Self::SourceNotAllowed => "source_not_allowed",
            Self::SourceLimit => "source_limit",
            Self::TenantLimit => "tenant_limit",
            Self::Full => "full",
            Self::Stopped => "stopped",
            Self::StillWaking => "still_waking",
            Self::Unreachable => "unreachable",
        }
    }
}
