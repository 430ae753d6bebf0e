//! Counts allocations while a run is analyzed. It is a binding to the system's allocator.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed},
};

use crate::{Result, coordinator::Interceptor};

/// The jobs that are being measured. Without any, an allocation costs one more load.
static JOBS: AtomicUsize = AtomicUsize::new(0);
/// Since the first of them began, so it is negative once older memory is freed.
static ALLOCATED: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(UNTOUCHED);
/// It stays so if the meter is not the program's allocator.
const UNTOUCHED: isize = isize::MIN;

/// Measures the memory of a run, for [`Explanation::measured`](crate::Explanation::measured).
///
/// It must be both the program's allocator and an interceptor of the run. It counts what every thread
/// allocates meanwhile, so nothing else should be running.
///
/// ```
/// use aggplan::{Job, Meter, Runtime, Source};
///
/// #[global_allocator]
/// static METER: Meter = Meter::new();
///
/// let job = Job::recipe("mean")?.input("X", Source::rows(&[[1.0, 2.0], [3.0, 4.0]]));
/// let plan = Runtime::builder().build()?.optimize(&job)?;
/// let outputs = plan.run_with(&[&METER])?;
/// assert!(outputs.report().peak_bytes.is_some_and(|peak| peak <= plan.peak_bytes()));
/// println!("{}", plan.explanation().measured(outputs.report()));
/// # Ok::<(), aggplan::Error>(())
/// ```
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Meter;

impl Meter {
    /// All meters are one.
    pub const fn new() -> Self {
        Self
    }

    /// The most bytes that were allocated since the last call, if they are being counted.
    pub(crate) fn take_peak() -> Option<u64> {
        let is_counting = JOBS.load(Relaxed) > 0 && PEAK.load(Relaxed) != UNTOUCHED;
        is_counting.then(|| PEAK.swap(ALLOCATED.load(Relaxed), Relaxed).max(0) as u64)
    }

    /// Leaves out what planning allocates in a run, as it would be before one.
    pub(crate) fn set_aside<T>(planning: impl FnOnce() -> T) -> T {
        let allocated = ALLOCATED.load(Relaxed);
        let peak = PEAK.load(Relaxed);
        let planned = planning();
        ALLOCATED.fetch_min(allocated, Relaxed);
        PEAK.store(peak, Relaxed);
        planned
    }
}

impl Interceptor for Meter {
    fn before_job(&self) -> Result<()> {
        if JOBS.fetch_add(1, Relaxed) == 0 {
            ALLOCATED.store(0, Relaxed);
            PEAK.store(UNTOUCHED, Relaxed);
        }
        Ok(())
    }

    fn after_job(&self, _: bool) {
        JOBS.fetch_sub(1, Relaxed);
    }
}

#[inline]
fn counted(pointer: *mut u8, bytes: isize) -> *mut u8 {
    if JOBS.load(Relaxed) > 0 && !pointer.is_null() {
        PEAK.fetch_max(ALLOCATED.fetch_add(bytes, Relaxed).wrapping_add(bytes), Relaxed);
    }
    pointer
}

// The crates for this count at all times, or zero by hand what the system gives zeroed and untouched.
#[expect(unsafe_code, reason = "an allocator is an unsafe trait")]
// SAFETY: each call goes to the system's allocator with its arguments unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Meter {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        counted(unsafe { System.alloc(layout) }, layout.size() as isize)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        counted(unsafe { System.alloc_zeroed(layout) }, layout.size() as isize)
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        counted(
            unsafe { System.realloc(old, layout, size) },
            size as isize - layout.size() as isize,
        )
    }

    #[inline]
    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        unsafe { System.dealloc(counted(old, -(layout.size() as isize)), layout) }
    }
}
