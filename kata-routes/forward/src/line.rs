//! The lines with which vn-agent and the node daemon open a session.

use crate::{MAX_TEXT_BYTES, Malformed, tame};

/// With its line end.
pub const MAX_LINE_BYTES: usize = MAX_TEXT_BYTES + 16;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    /// In the super cluster. Unlike a name, it can't pass to another pod.
    pub pod_uid: String,
}

impl Request {
    pub fn encode(&self) -> String {
        format!("FORWARD {}\n", tame(&self.pod_uid))
    }

    pub fn parse(line: &[u8]) -> Result<Self, Malformed> {
        match words(line) {
            Some(("FORWARD", uid)) if !uid.is_empty() => Ok(Self { pod_uid: uid.to_owned() }),
            _ => Err(Malformed("request to forward ports")),
        }
    }
}

/// The first is `NoGuest` or `Dialling`, and comes at once. One of the others follows `Dialling`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    /// The pod is the kubelet's business.
    NoGuest,
    Dialling,
    /// Frames follow.
    Connected,
    /// The guest's image can't forward ports.
    Unsupported,
    /// A limit is reached. The text is for the tenant.
    Busy(String),
    /// The text is for the operator.
    Failed(String),
}

impl Answer {
    pub fn encode(&self) -> String {
        match self {
            Self::NoGuest => "NO-GUEST\n".to_owned(),
            Self::Dialling => "DIALLING\n".to_owned(),
            Self::Connected => "CONNECTED\n".to_owned(),
            Self::Unsupported => "UNSUPPORTED\n".to_owned(),
            Self::Busy(text) => format!("BUSY {}\n", tame(text)),
            Self::Failed(text) => format!("FAILED {}\n", tame(text)),
        }
    }

    pub fn parse(line: &[u8]) -> Result<Self, Malformed> {
        Ok(match words(line) {
            Some(("NO-GUEST", _)) => Self::NoGuest,
            Some(("DIALLING", _)) => Self::Dialling,
            Some(("CONNECTED", _)) => Self::Connected,
            Some(("UNSUPPORTED", _)) => Self::Unsupported,
            Some(("BUSY", text)) => Self::Busy(tame(text)),
            Some(("FAILED", text)) => Self::Failed(tame(text)),
            _ => return Err(Malformed("answer of kata-routes")),
        })
    }
}

/// The first word of a whole line, and the rest.
fn words(line: &[u8]) -> Option<(&str, &str)> {
    let line = str::from_utf8(line).ok()?.strip_suffix('\n')?;
    Some(line.split_once(' ').unwrap_or((line, "")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn what_is_cut_short_or_unknown_is_refused() {
        for line in ["", "\n", "FORWARD\n", "FORWARD uid", "STATUS uid\n"] {
            assert!(Request::parse(line.as_bytes()).is_err(), "{line:?}");
        }
        assert!(Answer::parse(b"CONNECTED").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_stays_one_bounded_line(text in "(?s).{0,700}", uid in "[a-f0-9-]{1,36}") {
            let line = Answer::Failed(text.clone()).encode();
            prop_assert!(line.len() <= MAX_LINE_BYTES && line.matches('\n').count() == 1);
            prop_assert_eq!(Answer::parse(line.as_bytes()), Ok(Answer::Failed(tame(&text))));
            let request = Request { pod_uid: uid };
            prop_assert_eq!(Request::parse(request.encode().as_bytes()), Ok(request));
        }
    }
}
