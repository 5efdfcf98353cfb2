//! Kubernetes quantities, such as `100m` and `2Gi`.

use serde::Deserialize;
use serde_json::Value;

/// An amount in thousandths, rounded up. One too large to hold is the largest there is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Value")]
pub struct Quantity(pub u64);

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i32); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

impl Quantity {
    pub const ONE: Self = Self(1000);

    pub fn parse(value: &Value) -> Option<Self> {
        let text = if value.is_number() { value.to_string() } else { value.as_str()?.to_owned() };
        let text = text.strip_prefix('+').unwrap_or(&text);
        let (number, suffix) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let mut exponent = 3 - i32::try_from(fraction.len()).ok()?;
        if let Some(index) = BINARY.iter().position(|unit| *unit == suffix) {
            digits = digits.saturating_mul(1 << (10 * (index + 1)));
        } else if let Some((_, power)) = DECIMAL.iter().find(|(unit, _)| *unit == suffix) {
            exponent += power;
        } else {
            exponent = exponent.saturating_add(suffix.strip_prefix(['e', 'E'])?.parse().ok()?);
        }
        let scale = 10u128.saturating_pow(exponent.unsigned_abs());
        let thousandths = if exponent >= 0 { digits.saturating_mul(scale) } else { digits.div_ceil(scale) };
        Some(Self(thousandths.try_into().unwrap_or(u64::MAX)))
    }

    /// What a field counts as: nothing if it is absent, and more than any limit if it can't be read.
    pub fn of(value: &Value) -> Self {
        if value.is_null() { Self(0) } else { Self::parse(value).unwrap_or(Self(u64::MAX)) }
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn whole(self) -> usize {
        (self.0 / 1000).try_into().unwrap_or(usize::MAX)
    }

    pub fn decimal(self) -> String {
        if self.0.is_multiple_of(1000) { self.whole().to_string() } else { format!("{}m", self.0) }
    }

    /// With the largest binary unit that divides it.
    pub fn binary(self) -> String {
        let units = BINARY.iter().zip(1..).map(|(unit, power)| (unit, 1000u128 << (10 * power)));
        match units.filter(|(_, size)| self.0 > 0 && u128::from(self.0).is_multiple_of(*size)).last() {
            Some((unit, size)) => format!("{}{unit}", u128::from(self.0) / size),
            None => self.decimal(),
        }
    }
}

impl TryFrom<Value> for Quantity {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        Self::parse(&value).ok_or_else(|| format!("{value} is not a quantity, such as 2, 500m or 4Gi"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn every_notation_is_read() {
        let cases = [("100m", 100), ("1.5", 1500), ("1Ki", 1_024_000), ("1e3", 1_000_000), ("1n", 1), ("9E", u64::MAX)];
        for (text, thousandths) in cases {
            assert_eq!(Quantity::parse(&json!(text)), Some(Quantity(thousandths)), "{text}");
        }
        assert_eq!(Quantity::parse(&json!(2)), Some(Quantity(2000)));
        for text in ["", "-1", "1x", "1.2.3", "Gi"] {
            assert_eq!(Quantity::parse(&json!(text)), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_is_read_back(amount in 0..9000u64, shift in 0..40u32) {
            let quantity = Quantity((amount * 125) << shift);
            prop_assert_eq!(Quantity::parse(&json!(quantity.binary())), Some(quantity));
        }

        #[test]
        fn nothing_but_zero_counts_as_nothing(text in "[1-9][0-9.]{0,45}([eE]-?[0-9]{1,11}|[KMEnm]i?|é)?") {
            prop_assert!(Quantity::of(&json!(text)) > Quantity(0));
        }
    }
}
