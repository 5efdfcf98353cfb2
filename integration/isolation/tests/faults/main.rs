//! Faults, and what must survive them. These tests disturb the whole lab, so each holds [`witness::alone`].

#![cfg(test)]

mod data_plane;
mod drift;
mod front;
mod neighbours;
mod outages;
mod replicas;
mod witness;
