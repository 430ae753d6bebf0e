//! What the operating system allows this process.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The least of the machine's memory, the cgroup's limit and the process's own limits.
pub(super) fn usable_memory() -> Option<u64> {
    // Asking takes longer than a small job. A lock could be held across a fork.
    static OF_MACHINE: AtomicU64 = AtomicU64::new(0);
    if OF_MACHINE.load(Relaxed) == 0 {
        OF_MACHINE.store(machine_memory()?, Relaxed);
    }
    let limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    limits.into_iter().flatten().chain([OF_MACHINE.load(Relaxed)]).filter(|&bytes| bytes > 0).min()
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
