//! What the operating system allows this process.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustix::process::{Resource, getrlimit};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Asking the system takes longer than a small job, so each process does it once. It takes no
/// lock, which could be held across a fork.
struct Remembered {
    /// The process that asked, or 0.
    asker: AtomicU64,
    answer: AtomicU64,
}

impl Remembered {
    const fn new() -> Self {
        Self { asker: AtomicU64::new(0), answer: AtomicU64::new(0) }
    }

    fn get_or(&self, ask: fn() -> Option<u64>) -> Option<u64> {
        let process = std::process::id().into();
        if self.asker.load(SeqCst) != process {
            self.answer.store(ask()?, SeqCst);
            self.asker.store(process, SeqCst);
        }
        Some(self.answer.load(SeqCst))
    }
}

pub(super) fn cores() -> usize {
    static CORES: Remembered = Remembered::new();
    let ask = || Some(std::thread::available_parallelism().ok()?.get() as u64);
    CORES.get_or(ask).unwrap_or(1) as usize
}

/// The least of the machine's memory, the cgroup's limit and the process's own limits.
pub(crate) fn usable_memory() -> Option<u64> {
    static OF_MACHINE: Remembered = Remembered::new();
    let limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    limits
        .into_iter()
        .flatten()
        .chain([OF_MACHINE.get_or(machine_memory)?])
        .filter(|&bytes| bytes > 0)
        .min()
}

fn machine_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let cgroup = sysinfo::get_current_pid().ok().and_then(|pid| {
        let only_us = ProcessesToUpdate::Some(&[pid]);
        system.refresh_processes_specifics(
            only_us,
            false,
            ProcessRefreshKind::nothing().without_tasks(),
        );
        Some(system.process(pid)?.cgroup_limits()?.total_memory)
    });
    cgroup.into_iter().chain([system.total_memory()]).filter(|&bytes| bytes > 0).min()
}

/// The input files that all jobs together may hold open. The other half is the host's.
pub(crate) fn descriptor_quota() -> usize {
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| (limit / 2).saturating_sub(8) as usize)
}
