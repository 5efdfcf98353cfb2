//! Real tenants and real clients, through the lab's gateway.

#![cfg(test)]

mod front_door;
mod sleep;
