//! The rates and the fixed costs of a temporary file.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use super::timing::{seconds, seconds_on_all, usual, usual_seconds};
use crate::{Error, Machine, Result, Runtime, runtime::usable_memory};

/// The size of a read that a plan is likely to choose.
const PIECE_BYTES: usize = 256 << 10;
/// A slow disk gets a smaller file, which is synced in parts of this size so that its time is known.
const SYNCED_BYTES: usize = 16 << 20;
const PATIENCE: Duration = Duration::from_millis(1000);
const SMALL_READS: usize = 2000;
const STRIPED_ROWS: usize = 64;
const STRIPE_BYTES: usize = 16 << 10;

pub(super) fn measure(runtime: &Runtime, bytes: &[u8], machine: &mut Machine) -> Result<()> {
    let folder = &runtime.0.temp_dir;
    let io = |outcome: io::Result<()>| outcome.map_err(Error::io(folder));
    let (mut file, path) =
        tempfile::NamedTempFile::new_in(folder).map_err(Error::io(folder))?.into_parts();
    let reopen_often = || {
        for _ in 0..SMALL_READS {
            File::open(&path)?.metadata()?;
        }
        Ok(())
    };
    machine.reopen_seconds = usual_seconds(|| io(reopen_often()))? / SMALL_READS as f64;
    // Without its name, the file is not left behind whatever happens.
    drop(path);

    let start = Instant::now();
    let mut written = 0;
    let mut times = Vec::new();
    for part in bytes.chunks_exact(SYNCED_BYTES).take_while(|_| start.elapsed() < PATIENCE) {
        times.push(seconds(|| io(file.write_all(part)))?);
        io(file.sync_data())?;
        written += part.len();
    }
    machine.write_bandwidth = written as f64 / start.elapsed().as_secs_f64();
    machine.spill_bandwidth = SYNCED_BYTES as f64 / usual(times);

    let read = |length: usize, offsets: &mut dyn Iterator<Item = usize>| {
        let mut buffer = vec![0; length];
        for offset in offsets {
            io(file.read_exact_at(&mut buffer, offset as u64))?;
        }
        Ok(())
    };
    let pieces = || (0..written).step_by(PIECE_BYTES);
    machine.read_bandwidth = written as f64 / usual_seconds(|| read(PIECE_BYTES, &mut pieces()))?;
    let of_thread =
        |thread| read(PIECE_BYTES, &mut pieces().skip(thread).step_by(runtime.0.threads));
    machine.total_read_bandwidth =
        (written as f64 / seconds_on_all(runtime, of_thread)?).max(machine.read_bandwidth);
    let scattered = || read(64, &mut (0..SMALL_READS).map(|at| at * (written / SMALL_READS)));
    let of_call = usual_seconds(scattered)? / SMALL_READS as f64;
    // A read also takes a while to reach its rate, which shows in a sweep by columns with short stripes.
    let row_bytes = written / STRIPED_ROWS;
    let count = written / STRIPE_BYTES;
    let stripes =
        || (0..count).map(|at| at % STRIPED_ROWS * row_bytes + at / STRIPED_ROWS * STRIPE_BYTES);
    let striped = usual_seconds(|| read(STRIPE_BYTES, &mut stripes()))?;
    let alone = (striped - written as f64 / machine.read_bandwidth) / count as f64;
    // Threads that read one file get in each other's way.
    let threads = runtime.0.threads;
    let of_thread = |thread| read(STRIPE_BYTES, &mut stripes().skip(thread).step_by(threads));
    let delay = seconds_on_all(runtime, of_thread)? - written as f64 / machine.total_read_bandwidth;
    machine.read_seconds = of_call.max(alone).max(delay * threads as f64 / count as f64);

    if forget(&file) {
        let start = Instant::now();
        let mut count = 0;
        let mut in_time =
            pieces().take_while(|_| start.elapsed() < PATIENCE).inspect(|_| count += 1);
        let seconds = seconds(|| read(PIECE_BYTES, &mut in_time))?;
        machine.disk_bandwidth = (count * PIECE_BYTES) as f64 / seconds;
    }
    // The rest is for programs, this one among them.
    machine.file_cache_bytes =
        usable_memory().map_or(machine.file_cache_bytes, |it| 0.75 * it as f64);
    Ok(())
}

/// Whether the system was told to drop the file from its cache.
fn forget(_file: &File) -> bool {
    cfg_select! {
        any(target_os = "linux", target_os = "android") => {
            rustix::fs::fadvise(_file, 0, None, rustix::fs::Advice::DontNeed).is_ok()
        }
        _ => { false }
    }
}
