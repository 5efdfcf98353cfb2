//! A frame, apart from its bytes.

use super::headers::Headers;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame<'a> {
    /// A DATA frame, or as much of one as has arrived. Only its last piece has `fin`.
    Data {
        stream: u32,
        fin: bool,
        payload: &'a [u8],
    },
    SynStream {
        stream: u32,
        fin: bool,
        headers: Headers,
    },
    SynReply {
        stream: u32,
        fin: bool,
        headers: Headers,
    },
    Headers {
        stream: u32,
        fin: bool,
        headers: Headers,
    },
    Reset {
        stream: u32,
        status: u32,
    },
    Ping {
        id: u32,
    },
    GoAway {
        last_stream: u32,
        status: u32,
    },
}

impl Frame<'_> {
    /// The stream on which this frame is the sender's last word.
    pub fn ends_stream(&self) -> Option<u32> {
        match *self {
            Self::Data { stream, fin, .. }
            | Self::SynStream { stream, fin, .. }
            | Self::SynReply { stream, fin, .. }
            | Self::Headers { stream, fin, .. } => fin.then_some(stream),
            Self::Reset { stream, .. } => Some(stream),
            Self::Ping { .. } | Self::GoAway { .. } => None,
        }
    }
}
