//! What an operator turns on in the chart's values: single sign-on, published issuers, backups and Argo CD.
//! While any of these tests runs, the lab has all of them.

#![cfg(test)]

mod backups;
mod installation;
mod provider;
mod sign_in;
mod storage;
