//! The settings of PyTorch's allocator in one process, and the change to them that would help.

use std::collections::BTreeMap;

use gputrace_format::run_directory::ALLOCATOR_VARIABLES;

use crate::ledger::Process;

const EXPANDABLE: &str = "expandable_segments";
const MAX_SPLIT: &str = "max_split_size_mb";

/// The variables that were set when the process first used the driver.
pub(super) struct Settings(pub BTreeMap<String, String>);

impl Settings {
    pub fn of(process: &Process) -> Self {
        let set = process.start.variables.iter().filter(|(name, value)| {
            ALLOCATOR_VARIABLES.contains(&name.as_str()) && !value.trim().is_empty()
        });
        Self(set.map(|(name, value)| (name.clone(), value.clone())).collect())
    }

    /// The variable that has the option, and the option's value.
    fn option(&self, key: &str) -> Option<(&str, &str)> {
        self.0.iter().find_map(|(name, options)| {
            let mut options = options.split(',').filter_map(|option| option.split_once(':'));
            let (_, value) = options.rfind(|(found, _)| found.trim() == key)?;
            Some((name.as_str(), value.trim()))
        })
    }

    pub fn line(&self, is_expandable: bool) -> String {
        let set: Vec<_> = self.0.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let is_asked = self.option(EXPANDABLE).is_some_and(|(_, value)| value == "True");
        let (set, segments) = match (set.is_empty(), is_expandable, is_asked) {
            (true, false, _) => return "allocator settings: the defaults".to_owned(),
            (true, true, _) => {
                return "allocator settings: the program turned on expandable segments".to_owned();
            }
            (false, true, false) => (set, ", and the program turned on expandable segments"),
            (false, false, true) => (set, ", but these segments are not expandable"),
            (false, ..) => (set, ""),
        };
        format!("allocator settings: {}{segments}", set.join(" "))
    }

    /// `None` if no change of a setting is known to help. `is_expandable` is what the segments are,
    /// which a program can change after its start.
    pub fn change(&self, is_expandable: bool) -> Option<String> {
        let split = self.option(MAX_SPLIT).map(|(variable, _)| variable);
        Some(match (is_expandable, self.option(EXPANDABLE), split) {
            (true, _, Some(variable)) => format!(
                "remove {MAX_SPLIT} from {variable}: with expandable segments, freed neighbours merge into blocks above that size, which smaller tensors may not reuse"
            ),
            (true, _, None) => return None,
            (false, Some((variable, "True")), _) => {
                format!(
                    "{variable} had no effect here, so see that it is set before torch is imported"
                )
            }
            (false, Some((variable, _)), _) => format!("turn on {EXPANDABLE} in {variable}"),
            (false, None, Some(variable)) => {
                format!("replace {MAX_SPLIT} in {variable} with {EXPANDABLE}:True")
            }
            (false, None, None) => match self.0.keys().next_back() {
                Some(variable) => format!("add {EXPANDABLE}:True to {variable}"),
                None => format!("set {}={EXPANDABLE}:True", ALLOCATOR_VARIABLES[0]),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(options: &str, is_expandable: bool) -> String {
        let set = [("PYTORCH_ALLOC_CONF".to_owned(), options.to_owned())];
        Settings(set.into()).change(is_expandable).unwrap_or_default()
    }

    #[test]
    fn no_setting_that_is_in_force_is_recommended() {
        assert_eq!(change("expandable_segments:True", true), "");
        assert_eq!(Settings(BTreeMap::new()).change(true), None);
        assert!(change("expandable_segments : True", false).contains("had no effect"));
        assert!(
            change("max_split_size_mb:64,expandable_segments:True", true).starts_with("remove")
        );
    }

    #[test]
    fn a_new_option_goes_into_the_variable_that_is_set() {
        let added = change("roundup_power2_divisions:[256:1,>:2]", false);
        assert_eq!(added, "add expandable_segments:True to PYTORCH_ALLOC_CONF");
        assert!(change("max_split_size_mb:64", false).starts_with("replace max_split_size_mb in"));
        assert!(change("expandable_segments:False", false).starts_with("turn on"));
    }
}
