//! Sizes and times, as people type and read them.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Its arithmetic saturates, since the figures come from files.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[schemars(inline)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const ZERO: Self = Self(0);
    pub const MIB: Self = Self(1 << 20);
    pub const GIB: Self = Self(1 << 30);

    /// The difference, which may be negative.
    pub fn beyond(self, other: Self) -> i64 {
        (i128::from(self.0) - i128::from(other.0)).clamp(-i128::from(i64::MAX), i64::MAX.into())
            as i64
    }

    /// For a size of a card's order, where a bare `70` is a slip.
    pub fn ensure_meant(self) -> anyhow::Result<()> {
        let remedy = format!("give each size its unit, such as {}GiB", self.0);
        anyhow::ensure!(!(1..1024).contains(&self.0), "{self} is too small to be meant; {remedy}");
        Ok(())
    }

    #[inline]
    pub fn raise_to(&mut self, other: Self) {
        if other > *self {
            *self = other;
        }
    }

    #[inline]
    pub fn moved(self, by: Self, up: bool) -> Self {
        if up { self + by } else { self - by }
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
        match units.into_iter().find(|(_, shift)| self.0 >> shift != 0) {
            Some((unit, shift)) => {
                out.pad(&format!("{:.2} {unit}", self.0 as f64 / (1u64 << shift) as f64))
            }
            None => out.pad(&format!("{} B", self.0)),
        }
    }
}

impl FromStr for Bytes {
    type Err = String;

    /// `GB` is decimal. `GiB`, and a bare `g` as Docker and Java take it, are binary.
    fn from_str(text: &str) -> Result<Self, String> {
        let config = parse_size::Config::new();
        let config = if text.trim().ends_with(['b', 'B']) { config } else { config.with_binary() };
        let size = config.parse_size(text.trim());
        size.map(Self).map_err(|_| format!("{text:?} is not a size such as 512MiB, 1.5 GB or 2g"))
    }
}

impl Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Bytes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Bytes {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Bytes {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, Add::add)
    }
}

/// At most a day, so that no sum of times overflows.
pub fn parse_seconds(text: &str) -> Result<Duration, String> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let scale = match unit {
        "ms" => Some(0.001),
        "" | "s" | "sec" | "second" | "seconds" => Some(1.0),
        "m" | "min" | "minute" | "minutes" => Some(60.0),
        _ => None,
    };
    let seconds = number.trim().parse::<f64>().ok().zip(scale).map(|(count, scale)| count * scale);
    let seconds = seconds.filter(|seconds| (0.0..=86_400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| format!("{text:?} is not a time of up to a day, such as 10, 2.5s or 500ms"))
}

/// `3 tests`, `1 test`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}{}", if noun.ends_with('s') { "es" } else { "s" }),
    }
}

/// Rounded, in the largest unit of which there are two.
pub fn long_time(time: Duration) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let fitting = units.into_iter().find(|(length, _)| time.as_secs() >= 2 * length);
    let (length, unit) = fitting.unwrap_or((1, "second"));
    count((time.as_secs_f64() / length as f64).round().max(1.0) as u64, unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [
            ("512MiB", 512 << 20),
            ("1.5 GB", 1_500_000_000),
            ("2g", 2 << 30),
            (" 2 gib ", 2 << 30),
            ("79.25GiB", 85_094_039_552),
            ("1_000", 1000),
            ("0", 0),
        ] {
            assert_eq!(text.parse(), Ok(Bytes(bytes)), "{text}");
        }
        for text in ["", "lots", "-1g", "1,5 GB", "2 gigs", "99999999999 TiB"] {
            assert!(text.parse::<Bytes>().unwrap_err().contains(&format!("{text:?}")));
        }
    }

    #[test]
    fn times_are_seconds_unless_they_say() {
        assert_eq!(parse_seconds("2.5"), Ok(Duration::from_millis(2500)));
        assert_eq!(parse_seconds("500 ms"), Ok(Duration::from_millis(500)));
        assert_eq!(parse_seconds("2min"), Ok(Duration::from_secs(120)));
        for text in ["-1", "nan", "inf", "soon", "1e99", ""] {
            assert!(parse_seconds(text).is_err(), "{text}");
        }
    }
}
