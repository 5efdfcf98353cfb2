//! What a map element or an immediate expression holds.

use super::abi;
use crate::netlink::{Attributes, Writer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    None,
    /// In a set of intervals, the element is the first key past one.
    IntervalEnd,
    Bytes(Vec<u8>),
    Verdict {
        code: i32,
        chain: Option<String>,
    },
}

impl Value {
    pub const DROP: Self = Self::Verdict { code: libc::NF_DROP, chain: None };
    pub const ACCEPT: Self = Self::Verdict { code: libc::NF_ACCEPT, chain: None };

    /// Unlike `goto`, it comes back if that chain gives no verdict.
    pub fn jump(chain: impl Into<String>) -> Self {
        Self::Verdict { code: libc::NFT_JUMP, chain: Some(chain.into()) }
    }

    pub fn goto(chain: impl Into<String>) -> Self {
        Self::Verdict { code: libc::NFT_GOTO, chain: Some(chain.into()) }
    }

    /// Writes it as the attribute `kind`.
    pub fn write(&self, kind: u16, writer: &mut Writer) {
        match self {
            Self::None => {}
            Self::IntervalEnd => _ = writer.number(abi::ELEMENT_FLAGS, libc::NFT_SET_ELEM_INTERVAL_END as u32),
            Self::Bytes(bytes) => Self::write_bytes(bytes, kind, writer),
            Self::Verdict { code, chain } => {
                writer.nested(kind, |data| {
                    data.nested(abi::DATA_VERDICT, |verdict| {
                        verdict.number(abi::VERDICT_CODE, code.cast_unsigned());
                        if let Some(chain) = chain {
                            verdict.text(abi::VERDICT_CHAIN, chain);
                        }
                    });
                });
            }
        }
    }

    pub fn write_bytes(bytes: &[u8], kind: u16, writer: &mut Writer) {
        writer.nested(kind, |data| {
            data.bytes(abi::DATA_VALUE, bytes);
        });
    }

    /// Reads it from the attribute `kind`.
    pub fn read(kind: u16, attributes: Attributes) -> Self {
        match attributes.get(kind).and_then(|data| data.iter().next()) {
            Some((abi::DATA_VALUE, bytes)) => Self::Bytes(bytes.0.to_vec()),
            Some((abi::DATA_VERDICT, verdict)) => Self::Verdict {
                code: verdict.number(abi::VERDICT_CODE).unwrap_or_default().cast_signed(),
                chain: verdict.text(abi::VERDICT_CHAIN).map(str::to_owned),
            },
            _ => Self::None,
        }
    }

    pub fn into_bytes(self) -> Option<Vec<u8>> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}
