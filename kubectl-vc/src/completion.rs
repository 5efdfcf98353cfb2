//! Shell completion, for `kubectl-vc` by a script, and for `kubectl vc` through kubectl.

use std::env;
use std::path::Path;

use clap::{Command, CommandFactory, FromArgMatches};
use clap_complete::Shell;
use kube::ResourceExt;

use crate::Options;
use crate::output::print;
use crate::super_cluster::{ConnectionOptions, SuperCluster};

/// kubectl runs a program of this name with the words so far. It is a link to this one.
const HELPER: &str = "kubectl_complete-vc";
/// The last line of an answer tells kubectl whether the shell should offer file names.
const WITH_FILES: &str = ":0";
const WITHOUT_FILES: &str = ":4";

#[derive(Debug, PartialEq)]
enum Wanted {
    Words(Vec<String>),
    Tenants,
    Files,
}

pub fn print_script(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Options::command(), "kubectl-vc", &mut script);
    print(&String::from_utf8(script)?)
}

pub fn is_asked_by_kubectl() -> bool {
    env::args_os().next().is_some_and(|program| Path::new(&program).ends_with(HELPER))
}

pub async fn answer_kubectl() -> anyhow::Result<()> {
    let mut words: Vec<_> = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let partial = words.pop().unwrap_or_default();
    let candidates = match wanted(&words, &partial) {
        Wanted::Files => return print(WITH_FILES),
        Wanted::Words(words) => words,
        // Completion has nowhere to show an error.
        Wanted::Tenants => tenants(&words).await.unwrap_or_default(),
    };
    let lines: Vec<_> = candidates.iter().map(String::as_str).filter(|it| it.starts_with(&partial)).collect();
    print(&[lines, vec![WITHOUT_FILES]].concat().join("\n"))
}

fn wanted(words: &[String], partial: &str) -> Wanted {
    let mut root = Options::command();
    root.build();
    let subcommand = words.iter().find_map(|word| root.find_subcommand(word));
    let command: &Command = subcommand.unwrap_or(&root);
    let spellings =
        |arg: &clap::Arg| [arg.get_long().map(|it| format!("--{it}")), arg.get_short().map(|it| format!("-{it}"))];
    let mut takes_value =
        command.get_arguments().filter(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set());
    if let Some(flag) =
        takes_value.find(|arg| words.last().is_some_and(|last| spellings(arg).contains(&Some(last.clone()))))
    {
        let values: Vec<_> = flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        return if values.is_empty() { Wanted::Files } else { Wanted::Words(values) };
    }
    match subcommand {
        _ if partial.starts_with('-') => {
            Wanted::Words(command.get_arguments().filter_map(|arg| Some(format!("--{}", arg.get_long()?))).collect())
        }
        None => Wanted::Words(root.get_subcommands().map(|it| it.get_name().to_owned()).collect()),
        Some(_) => Wanted::Tenants,
    }
}

async fn tenants(words: &[String]) -> anyhow::Result<Vec<String>> {
    let line = [HELPER].into_iter().chain(words.iter().map(String::as_str));
    let matches = Options::command().ignore_errors(true).try_get_matches_from(line)?;
    let cluster = SuperCluster::connect(ConnectionOptions::from_arg_matches(&matches)?).await?;
    Ok(cluster.tenants(Some(cluster.namespace(None)?), None).await?.iter().map(ResourceExt::name_any).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_offered_depends_on_the_words_so_far() {
        let after = |line: &str, partial| wanted(&line.split_whitespace().map(Into::into).collect::<Vec<_>>(), partial);
        let offers = |wanted, word: &str| matches!(wanted, Wanted::Words(words) if words.iter().any(|it| it == word));
        assert!(offers(after("", ""), "doctor"));
        assert!(offers(after("list", "-"), "--namespace"));
        assert!(offers(after("list -o", ""), "wide"));
        assert_eq!(after("pause -n shop", ""), Wanted::Tenants);
        assert_eq!(after("delete --wait", ""), Wanted::Tenants);
        assert_eq!(after("create -f", ""), Wanted::Files);
    }
}
