//! Attribute numbers from `linux/netfilter/nf_tables.h`, which the libc crate lacks.

use crate::netlink::Header;

/// Every object names its table with this attribute, and a table its own name.
pub const TABLE: u16 = 1;
pub const TABLE_FLAGS: u16 = 2;
pub const LIST_ITEM: u16 = 1;
pub const GENERATION_ID: u16 = 1;

pub const CHAIN_NAME: u16 = 3;
pub const CHAIN_HOOK: u16 = 4;
pub const CHAIN_POLICY: u16 = 5;
pub const CHAIN_TYPE: u16 = 7;
pub const HOOK_NUMBER: u16 = 1;
pub const HOOK_PRIORITY: u16 = 2;
pub const HOOK_DEVICE: u16 = 3;

pub const RULE_CHAIN: u16 = 2;
pub const RULE_EXPRESSIONS: u16 = 4;
pub const EXPRESSION_NAME: u16 = 1;
pub const EXPRESSION_DATA: u16 = 2;

pub const SET_NAME: u16 = 2;
pub const SET_FLAGS: u16 = 3;
pub const SET_KEY_TYPE: u16 = 4;
pub const SET_KEY_LENGTH: u16 = 5;
pub const SET_DATA_TYPE: u16 = 6;
pub const SET_DATA_LENGTH: u16 = 7;
pub const SET_DESCRIPTION: u16 = 9;
pub const SET_ID: u16 = 10;
pub const SET_COLLECTION_INTERVAL: u16 = 12;
pub const DESCRIPTION_SIZE: u16 = 1;

pub const ELEMENTS_SET: u16 = 2;
pub const ELEMENTS_LIST: u16 = 3;
pub const ELEMENT_KEY: u16 = 1;
pub const ELEMENT_DATA: u16 = 2;
pub const ELEMENT_FLAGS: u16 = 3;
pub const ELEMENT_EXPIRATION: u16 = 5;

pub const DATA_VALUE: u16 = 1;
pub const DATA_VERDICT: u16 = 2;
pub const VERDICT_CODE: u16 = 1;
pub const VERDICT_CHAIN: u16 = 2;

/// The header of an `NFT_MSG_*` command for an `NFPROTO_*` family.
pub fn command(command: i32, family: u8) -> Header {
    Header::new(libc::NFNL_SUBSYS_NFTABLES, command, family)
}
