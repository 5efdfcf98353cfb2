//! Edits a container's command line, on which a flag is `--name=value` or `--name value`.

use super::shape::Container;

impl Container {
    /// Sets a flag, whatever the template says.
    pub fn force_flag(&mut self, name: &str, value: &str) {
        for words in [&mut self.command, &mut self.args] {
            while let Some(index) = words.iter().position(|word| is_flag(word, name)) {
                let value_follows = !words.remove(index).contains('=');
                if value_follows && index < words.len() {
                    words.remove(index);
                }
            }
        }
        self.args.push(format!("--{name}={value}"));
    }

    /// The values that a flag has, each time that it is given.
    pub fn flag_values(&self, name: &str) -> Vec<&str> {
        let words: Vec<&str> = self.command.iter().chain(&self.args).map(String::as_str).collect();
        let flags = words.iter().enumerate().filter(|(_, word)| is_flag(word, name));
        flags
            .filter_map(|(index, word)| word.split_once('=').map(|it| it.1).or(words.get(index + 1).copied()))
            .collect()
    }

    /// Sets a flag unless the template does.
    pub fn default_flag(&mut self, name: &str, value: &str) {
        if !self.command.iter().chain(&self.args).any(|word| is_flag(word, name)) {
            self.force_flag(name, value);
        }
    }
}

/// Kubernetes' programs take an underscore for a dash.
fn is_flag(word: &str, name: &str) -> bool {
    word.strip_prefix("--").and_then(|flag| flag.split('=').next()).is_some_and(|flag| flag.replace('_', "-") == name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures;

    /// Flags in every spelling, each with whether it is `--a-b`.
    fn flags() -> impl Strategy<Value = Vec<(bool, &'static str)>> {
        let spellings =
            vec![(true, "--a-b=1"), (true, "--a-b 1"), (true, "--a_b=1"), (false, "--a-b-c=1"), (false, "--x a-b")];
        prop::collection::vec(prop::sample::select(spellings), 0..5)
    }

    fn words(flags: &[(bool, &str)], keep: impl Fn(bool) -> bool) -> Vec<String> {
        flags.iter().filter(|flag| keep(flag.0)).flat_map(|flag| flag.1.split(' ')).map(String::from).collect()
    }

    fn container(command: &[(bool, &str)], args: &[(bool, &str)]) -> Container {
        Container { command: words(command, |_| true), args: words(args, |_| true), ..Container::default() }
    }

    proptest! {
        #![proptest_config(fixtures::seeded())]

        #[test]
        fn forcing_replaces_every_spelling_and_nothing_else(command in flags(), args in flags()) {
            let mut container = container(&command, &args);
            container.force_flag("a-b", "2");
            prop_assert_eq!(container.args.pop().unwrap(), "--a-b=2");
            prop_assert_eq!(container.command, words(&command, |is_it| !is_it));
            prop_assert_eq!(container.args, words(&args, |is_it| !is_it));
        }

        #[test]
        fn every_spelling_is_read(command in flags(), args in flags()) {
            let given = command.iter().chain(&args).filter(|flag| flag.0).count();
            prop_assert_eq!(container(&command, &args).flag_values("a-b").join(""), "1".repeat(given));
        }

        #[test]
        fn a_default_yields_to_the_template(command in flags(), args in flags()) {
            let mut container = container(&command, &args);
            container.default_flag("a-b", "2");
            let given = command.iter().chain(&args).any(|flag| flag.0);
            prop_assert_eq!(container.args.contains(&"--a-b=2".to_owned()), !given);
        }
    }
}
