//! The sizes of the caches, and the rates of reading them, reading memory and touching new pages.

use std::{fs, hint::black_box};

use aggplan_aggregators::Tile;

use super::timing::{seconds_on_all, usual_seconds};
use crate::{Machine, Result, Runtime, storage::zeroed_words};

/// Past this the allocator takes new pages from the system each time.
const FRESH_BYTES: u64 = 48 << 20;
const PAGE_BYTES: usize = 4096;

/// Linux lists them in KiB. Elsewhere the built-in sizes stay.
fn cache_bytes(level: &str) -> Option<f64> {
    let caches = fs::read_dir("/sys/devices/system/cpu/cpu0/cache").ok()?.flatten();
    let field = |cache: &fs::DirEntry, name| fs::read_to_string(cache.path().join(name)).ok();
    let mut of_level =
        caches.filter(|cache| field(cache, "level").is_some_and(|it| it.trim() == level));
    let kib: f64 = field(&of_level.next()?, "size")?.trim().strip_suffix('K')?.parse().ok()?;
    Some(1024.0 * kib).filter(|&bytes| bytes > 0.0)
}

pub(super) fn measure(runtime: &Runtime, bytes: &[u8], machine: &mut Machine) -> Result<()> {
    machine.cache_bytes = cache_bytes("2").unwrap_or(machine.cache_bytes);
    machine.shared_cache_bytes = cache_bytes("3").unwrap_or(machine.shared_cache_bytes);
    let values: &[f32] = bytemuck::cast_slice(bytes);
    let level = runtime.0.registry.level();
    let read = |values: &[f32]| _ = black_box(Tile::of_row(black_box(values)).is_finite(level));
    let bandwidth = |set_bytes: f64| {
        let set = &values[..(set_bytes as usize / size_of::<f32>()).clamp(1, values.len())];
        let times = values.len() / set.len();
        let seconds = usual_seconds(|| {
            for _ in 0..times {
                read(set);
            }
            Ok(())
        })?;
        Ok::<_, crate::Error>((times * size_of_val(set)) as f64 / seconds)
    };
    machine.memory_bandwidth = bandwidth(f64::MAX)?;
    machine.shared_cache_bandwidth =
        bandwidth(machine.shared_cache_bytes / 4.0)?.max(machine.memory_bandwidth);
    machine.cache_bandwidth =
        bandwidth(machine.cache_bytes / 4.0)?.max(machine.shared_cache_bandwidth);

    let share = values.len() / runtime.0.threads;
    let together = seconds_on_all(runtime, |thread| {
        read(&values[thread * share..][..share]);
        Ok(())
    })?;
    machine.total_memory_bandwidth = (bytes.len() as f64 / together).max(machine.memory_bandwidth);

    machine.allocation_bandwidth =
        touching(|| Ok(vec![0; FRESH_BYTES as usize / size_of::<u64>()]))?;
    machine.large_page_bandwidth = touching(|| zeroed_words(FRESH_BYTES))?;
    Ok(())
}

/// The rate at which the pages of new memory are first written.
fn touching(allocate: impl Fn() -> Result<Vec<u64>>) -> Result<f64> {
    let seconds = usual_seconds(|| {
        let mut fresh = black_box(allocate()?);
        for word in fresh.iter_mut().step_by(PAGE_BYTES / size_of::<u64>()) {
            *word = 1;
        }
        drop(black_box(fresh));
        Ok(())
    })?;
    Ok(FRESH_BYTES as f64 / seconds)
}
