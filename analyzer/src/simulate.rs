//! `--simulate`: the cards asked for, and the variables that put the simulator in the driver's place.

use std::env::var_os;
use std::ffi::OsString;
use std::path::Path;
use std::str::FromStr;

use anyhow::Result;
use gputrace_format::run_directory::FOLLOW_LIBRARIES_VARIABLE;

use crate::libraries;
use crate::units::Bytes;

pub const CARDS_VARIABLE: &str = "GPUTRACE_SIM_CARDS";
const STATE_VARIABLE: &str = "GPUTRACE_SIM_DIR";
const MAX_CARDS: usize = 16;
const SIZES: std::ops::RangeInclusive<Bytes> = Bytes::MIB..=Bytes(1 << 42);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cards(Vec<Bytes>);

impl FromStr for Cards {
    type Err = String;

    /// `4x80GiB`, `24GB` or `80GiB,2x24GiB`.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut cards = Vec::new();
        for group in text.split(',') {
            let (number, size) = group.split_once(['x', 'X', '×']).unwrap_or(("1", group));
            let number = number
                .trim()
                .parse()
                .ok()
                .filter(|number| (1..=MAX_CARDS - cards.len()).contains(number));
            let number = number
                .ok_or(format!("there can be 1 to {MAX_CARDS} GPUs, written as in 4x80GiB"))?;
            let size: Bytes = size.parse()?;
            if !SIZES.contains(&size) {
                return Err(format!(
                    "a GPU has from {} to {}, not {size}; write it as in 4x80GiB",
                    SIZES.start(),
                    SIZES.end()
                ));
            }
            cards.extend(std::iter::repeat_n(size, number));
        }
        Ok(Self(cards))
    }
}

/// `first`, and then what the variable already lists.
fn prepend(first: &Path, variable: &str) -> OsString {
    let listed = var_os(variable).filter(|listed| !listed.is_empty());
    [first.into()].into_iter().chain(listed).collect::<Vec<OsString>>().join(":".as_ref())
}

impl Cards {
    pub fn into_sizes(self) -> Vec<Bytes> {
        self.0
    }

    /// `state` is the folder through which processes share the cards, unless the caller has named one.
    pub fn variables(&self, state: &Path) -> Result<Vec<(String, OsString)>> {
        let state = var_os(STATE_VARIABLE).unwrap_or_else(|| state.into());
        crate::run::make_folder(state.as_ref())?;
        let folder = libraries::simulator()?;
        let sizes: Vec<_> = self.0.iter().map(|size| size.0.to_string()).collect();
        let variables = [
            (CARDS_VARIABLE, sizes.join(",").into()),
            (STATE_VARIABLE, state),
            ("LD_LIBRARY_PATH", prepend(&folder, "LD_LIBRARY_PATH")),
            (FOLLOW_LIBRARIES_VARIABLE, folder.into()),
        ];
        Ok(variables.map(|(name, value)| (name.to_owned(), value)).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cards_are_counted_and_listed() {
        assert_eq!(
            "2 X 1g, 24GB".parse(),
            Ok(Cards(vec![Bytes::GIB, Bytes::GIB, Bytes(24_000_000_000)]))
        );
        for (text, cause) in [
            ("0x1g", "1 to 16"),
            ("16x1g,1g", "1 to 16"),
            ("4x80", "not 80 B"),
            ("2xbig", "not a size"),
        ] {
            assert!(text.parse::<Cards>().unwrap_err().contains(cause), "{text}");
        }
    }
}
