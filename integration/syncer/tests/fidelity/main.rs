//! A tenant can't tell its cluster from a real one. None of these tests disturbs another.

// So that clippy takes the functions that tests call for test code too.
#![cfg(test)]

mod cases;
mod config;
mod disruption;
mod dns;
mod extensions;
mod helm;
mod identity;
mod lifecycle;
mod metadata;
mod metrics;
mod nodes;
mod scheduling;
mod services;
mod storage;
mod warnings;
