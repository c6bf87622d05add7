//! What the gate found to hold a block, as a Python expression such as `tests.tables.CACHE['a']`.

use wildmatch::WildMatch;

/// The holders that an explanation names. There are none unless it names them all.
pub fn holders_in(explanation: &str) -> Vec<&str> {
    let lines = explanation.lines().map(|line| {
        let named = line.strip_prefix("kept by ").filter(|_| !line.contains(" more holder"))?;
        Some(named.rsplit_once(", a ").map_or(named, |(expression, _)| expression))
    });
    lines.collect::<Option<_>>().unwrap_or_default()
}

/// The function whose `functools` cache holds it.
pub fn cached_function(holder: &str) -> Option<&str> {
    holder.split_once(".<cache>").map(|(function, _)| function)
}

/// Whether two expressions lead into the same variable. Keys and indices may differ, and so may
/// the module, since the search starts from whichever one imported the variable.
pub fn are_alike(one: &str, other: &str) -> bool {
    let [(one, one_is_container), (other, other_is_container)] = [one, other].map(|holder| {
        let end = [holder.find('['), holder.find(".<")].into_iter().flatten().min();
        (holder[..end.unwrap_or(holder.len())].split('.').collect::<Vec<_>>(), end.is_some())
    });
    let same_ending = one.iter().rev().zip(other.iter().rev()).take_while(|(a, b)| a == b).count();
    let is_container = one_is_container || other_is_container;
    one.iter().zip(&other).all(|(a, b)| a == b) || same_ending > usize::from(!is_container)
}

/// Whether the pattern covers whole parts of the expression: `tables.CACHE` fits
/// `tests.tables.CACHE['a']`, and not `tests.tables.CACHES`.
pub(super) fn fits(pattern: &str, holder: &str) -> bool {
    let holder = format!(".{holder}.");
    [".*", "[*"].iter().any(|rest| WildMatch::new(&format!("*.{pattern}{rest}")).matches(&holder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holders_are_alike_by_their_variable() {
        for (one, other, expected) in [
            ("suite.KEPT[0].address", "suite.KEPT[7]", true),
            ("suite.KEPT[0].address", "suite.OTHER[0].address", false),
            ("tests.test_a.table.<cache>", "tests.test_b.table.<cache>", true),
            ("test_a.Engine.table", "test_b.Engine.table", true),
            ("suite.Engine", "suite.Engine.table", true),
            ("suite.first.weight", "suite.second.weight", false),
        ] {
            assert_eq!(are_alike(one, other), expected, "{one} and {other}");
        }
    }

    #[test]
    fn a_pattern_fits_whole_parts() {
        let holder = "tests.tables.CACHE['a'].data";
        for pattern in ["CACHE", "tables.CACHE", "tests.*.CACHE", "CACHE['a']", holder] {
            assert!(fits(pattern, holder), "{pattern}");
        }
        for pattern in ["CACH", "ACHE", "other.CACHE", "CACHE['b']"] {
            assert!(!fits(pattern, holder), "{pattern}");
        }
    }
}
