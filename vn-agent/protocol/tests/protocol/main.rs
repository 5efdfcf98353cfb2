mod codecs;
mod conversations;
mod guests;
mod invariants;
mod reports;
mod routes;
mod upgrades;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
