//! The variables that limit a run's size.

/// Each process maps the run's cap, so it is bounded.
const MAX_MIB: u64 = 1 << 20;

pub struct Cap {
    pub variable: &'static str,
    least_mib: u64,
    default_mib: u64,
}

/// How large a run's logs may grow, together.
pub const RUN: Cap = Cap { variable: "GPUTRACE_RUN_MIB", least_mib: 1, default_mib: 1024 };
/// The length of a log at which tensors stop being recorded.
pub const TENSORS: Cap =
    Cap { variable: "GPUTRACE_TENSOR_MIB", least_mib: 0, default_mib: u64::MAX >> 20 };

impl Cap {
    pub fn bytes(&self) -> u64 {
        self.given().and_then(Result::ok).unwrap_or(self.default_mib) << 20
    }

    /// `None` if it is unset or empty.
    fn given(&self) -> Option<Result<u64, String>> {
        let Self { variable, least_mib, .. } = *self;
        let text = std::env::var_os(variable).filter(|text| !text.is_empty())?;
        let number = text.to_string_lossy().trim().parse().ok();
        Some(number.filter(|number| (least_mib..=MAX_MIB).contains(number)).ok_or_else(|| {
            let remedy = format!("Set it to a number of MiB from {least_mib} to {MAX_MIB}");
            format!("{variable} is {text:?}, and is ignored. {remedy}.")
        }))
    }
}

/// A line for each that is set wrongly.
pub fn complaints() -> impl Iterator<Item = String> {
    [RUN, TENSORS].into_iter().filter_map(|cap| cap.given()?.err())
}
