//! Why an object is not allowed.

/// In words for the tenant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(pub String);

/// Returns a [`Refusal`] with this formatted reason.
#[macro_export]
macro_rules! refuse {
    ($($reason:tt)*) => {
        return Err($crate::Refusal(format!($($reason)*)).into())
    };
}
