//! What each program in the lab takes of the machine.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use vc_harness::Process;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Syncer,
    TenantApiServers,
    TenantEtcds,
    TenantControllers,
    TenantDns,
    ApiServer,
    Etcd,
    Scheduler,
    Controllers,
    Benchmark,
    Rest,
}

impl Group {
    pub const OF_TENANTS: [Self; 4] =
        [Self::TenantApiServers, Self::TenantEtcds, Self::TenantControllers, Self::TenantDns];

    fn of(process: Process) -> Self {
        match (process.program().as_str(), process.is_in_a_pod()) {
            ("vc-syncer", _) => Self::Syncer,
            ("kube-apiserver", true) => Self::TenantApiServers,
            ("etcd", true) => Self::TenantEtcds,
            ("kube-controller-manager", true) => Self::TenantControllers,
            ("coredns", true) => Self::TenantDns,
            ("kube-apiserver", false) => Self::ApiServer,
            ("etcd", false) => Self::Etcd,
            ("kube-scheduler", _) => Self::Scheduler,
            ("kube-controller-manager", false) => Self::Controllers,
            ("syncer-bench", _) => Self::Benchmark,
            _ => Self::Rest,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Syncer => "the syncer",
            Self::TenantApiServers => "tenant apiservers",
            Self::TenantEtcds => "tenant etcds",
            Self::TenantControllers => "tenant controller-managers",
            Self::TenantDns => "tenant DNS",
            Self::ApiServer => "super apiserver",
            Self::Etcd => "super etcd",
            Self::Scheduler => "super scheduler",
            Self::Controllers => "super controller-manager",
            Self::Benchmark => "load generator and stand-in nodes",
            Self::Rest => "the rest of the lab",
        }
    }
}

/// The memory that these groups do not share with others, in bytes. All tenants map the same program files.
pub fn private_memory(groups: &[Group]) -> f64 {
    let members = Process::all().into_iter().filter(|process| groups.contains(&Group::of(*process)));
    members.map(|process| process.memory("RssAnon")).sum()
}

pub struct Meter {
    started: Instant,
    cpu: HashMap<Process, f64>,
}

/// The seconds that passed, and the CPU seconds that each group took of them.
#[derive(Clone, Default)]
pub struct Spent {
    pub seconds: f64,
    pub cpu: BTreeMap<Group, f64>,
}

impl Meter {
    pub fn start() -> Self {
        let cpu = Process::all().into_iter().map(|process| (process, process.cpu_seconds())).collect();
        Self { started: Instant::now(), cpu }
    }

    pub fn add_to(self, spent: &mut Spent) {
        spent.seconds += self.started.elapsed().as_secs_f64();
        for process in Process::all() {
            let taken = process.cpu_seconds() - self.cpu.get(&process).unwrap_or(&0.0);
            *spent.cpu.entry(Group::of(process)).or_default() += taken.max(0.0);
        }
    }
}

impl Spent {
    pub fn by(&self, groups: &[Group]) -> f64 {
        groups.iter().filter_map(|group| self.cpu.get(group)).sum()
    }

    /// Less what tenants' control planes take in as long a time when they are `idle`.
    pub fn beyond(&self, idle: &Self) -> f64 {
        self.total() - idle.by(&Group::OF_TENANTS) / idle.seconds * self.seconds
    }

    pub fn total(&self) -> f64 {
        self.cpu.values().sum()
    }
}
