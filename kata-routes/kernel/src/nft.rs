//! nftables tables as plain data.
//!
//! `read` gets a [`Ruleset`] from the kernel, `plan` finds the steps from one to another, and `write` makes those one
//! transaction.

mod abi;
mod expression;
pub mod plan;
pub mod read;
mod ruleset;
mod value;
pub mod write;

pub use expression::{Expression, Word};
pub use ruleset::{Chain, DataType, Hook, Rule, Ruleset, Set, Shape, TableName};
pub use value::Value;
