//! The lab keeps the promises that the other tests rest on.

mod lifecycle;
mod network;
mod preflight;
mod storage;
