//! `kata-routes-bench [routes] [firewall] [lab]`: the node and guest daemons' figures, each beside its baseline.

mod crowd;
mod firewall;
mod forwarding;
mod lab;
mod routes;
mod timing;
mod traffic;

use std::env;
use std::process::{Command, ExitCode};

use vc_harness::bench::{Figure, Table};

type Group = (&'static str, fn() -> Vec<Figure>);

const GROUPS: [Group; 3] = [("routes", routes::run), ("firewall", firewall::run), ("lab", lab::run)];

fn main() -> ExitCode {
    let names: Vec<_> = env::args().skip(1).collect();
    if let Some(unknown) = names.iter().find(|name| GROUPS.iter().all(|(known, _)| known != name)) {
        eprintln!("There is no group {unknown:?}, only: {}", GROUPS.map(|(name, _)| name).join(" "));
        return ExitCode::from(2);
    }
    let chosen =
        Vec::from_iter(GROUPS.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|it| it == name)));
    if let [(name, run)] = chosen[..] {
        let mut table = Table::new(&format!("kata-routes, {name}"));
        run().into_iter().for_each(|figure| table.add(figure));
        println!("{table}");
        return ExitCode::SUCCESS;
    }
    // A process has one site, so each group gets its own, and none meets another's objects.
    let program = env::current_exe().expect("our own path");
    let fails = |name| !Command::new(&program).arg(name).status().is_ok_and(|status| status.success());
    let failures = chosen.iter().filter(|(name, _)| fails(name)).count();
    ExitCode::from(u8::from(failures > 0))
}
