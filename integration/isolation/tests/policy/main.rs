//! What a tenant may not do. Only the tests in `network` send packets, to servers that they start in the lab.

#![cfg(test)]

mod boundaries;
mod credentials;
mod forbidden;
mod grants;
mod metadata;
mod network;
mod quota;
mod refusals;

/// A tenant with the default policy, whose webhooks the tests may delete.
const HOSTILE: &str = "shaky";

#[track_caller]
fn assert_refused(outcome: Result<String, String>, words: &str) {
    match outcome {
        // The text starts with the command, which may hold the words too.
        Err(error) => {
            assert!(error.split_once('\n').is_some_and(|(_, said)| said.contains(words)), "{words:?}: {error}")
        }
        Ok(output) => panic!("it should have been refused with {words:?}: {output}"),
    }
}
