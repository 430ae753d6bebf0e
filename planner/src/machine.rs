//! The numbers that the cost model knows a machine by.

use serde::{Deserialize, Serialize};

use crate::stored::check_version;

const VERSION: u64 = 1;

macro_rules! machine {
    ($($(#[$doc:meta])* $field:ident: $default:expr,)*) => {
        /// A machine profile. Rates are for one thread, in bytes a second, unless they say otherwise.
        ///
        /// As JSON it is an object with any of these fields; the others keep their defaults.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Machine {
            version: u64,
            #[serde(skip)]
            name: Option<String>,
            $($(#[$doc])* pub $field: f64,)*
        }

        impl Default for Machine {
            fn default() -> Self {
                Self { version: VERSION, name: None, $($field: $default,)* }
            }
        }

        impl Machine {
            /// Refuses a profile of a later version, or with a number that is not positive.
            pub fn validate(&self) -> Result<(), MachineError> {
                readable(&self.version.into())?;
                $(if !(1e-30..1e30).contains(&self.$field) {
                    let name = stringify!($field);
                    let value = self.$field;
                    return Err(MachineError(format!("`{name}` must be a positive number, not {value}")));
                })*
                Ok(())
            }
        }
    };
}

machine! {
    /// The values a second that a sum folds in from the nearest caches. All work is counted in these operations.
    operations_per_second: 6e9,
    /// A factor on the operations of element-wise arithmetic. Each family of kernels has one.
    elementwise_cost: 1.0,
    /// That of logarithms, powers and the like.
    function_cost: 1.0,
    /// That of reductions within a row.
    row_cost: 1.0,
    /// That of reductions of pairs of rows.
    pair_cost: 1.0,
    /// That of sorting networks.
    sort_cost: 0.6,
    /// That of order statistics of long columns and rows.
    select_cost: 0.8,
    /// That of finding the state of a row's group.
    group_cost: 1.0,
    /// That of sparse rows.
    sparse_cost: 1.0,
    /// That of finishing, rounding and delivering results.
    finish_cost: 1.0,
    /// That of changing the order or the dtype of what is read.
    convert_cost: 1.0,
    /// That of decoding text and records.
    decode_cost: 1.0,
    /// What each further thread adds, where the first gives 1.
    thread_gain: 0.9,
    /// The cache that a thread has to itself.
    cache_bytes: 1048576.0,
    /// The cache that all threads share.
    shared_cache_bytes: 16777216.0,
    /// The rate from a thread's own cache.
    cache_bandwidth: 100e9,
    /// The rate from the shared cache.
    shared_cache_bandwidth: 40e9,
    /// The rate from memory.
    memory_bandwidth: 12e9,
    /// The rate from memory, for all threads together.
    total_memory_bandwidth: 60e9,
    /// The rate at which newly allocated memory can be touched.
    allocation_bandwidth: 1.5e9,
    /// The same for the memory of caches and kept values, which is in large pages where the system has them.
    large_page_bandwidth: 4e9,
    /// The rate at which reads copy a file's bytes.
    read_bandwidth: 10e9,
    /// The rate at which cached files arrive, for all threads together.
    total_read_bandwidth: 40e9,
    /// The bytes of files that the system keeps cached. A job with more reads them from the disk.
    file_cache_bytes: 17179869184.0,
    /// The rate at which other files arrive, for all threads together.
    disk_bandwidth: 1e9,
    /// The rate at which files are written and synced.
    write_bandwidth: 1e9,
    /// The rate at which temporary files are written, which are not synced.
    spill_bandwidth: 1.5e9,
    /// The fixed cost of a read or a write.
    read_seconds: 1e-6,
    /// The cost of opening a file again, when there are more files than descriptors.
    reopen_seconds: 4e-6,
    /// The cost of going on at another place in memory, before the prefetcher follows.
    jump_seconds: 40e-9,
    /// The fixed cost of a kernel call.
    call_seconds: 200e-9,
    /// The fixed cost of a task.
    task_seconds: 1e-6,
    /// The cost of waking a thread for a pass and waiting for it.
    thread_seconds: 20e-6,
}

/// Why a machine profile cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the machine profile is not valid: {0}")]
pub struct MachineError(String);

fn readable(version: &serde_json::Value) -> Result<(), MachineError> {
    check_version(version, VERSION).map_err(|problem| MachineError(format!("it {problem}")))
}

impl Machine {
    /// Reads a profile from JSON.
    pub fn from_json(text: &str) -> Result<Self, MachineError> {
        let damaged = |cause: serde_json::Error| MachineError(cause.to_string());
        // First, since a later version has fields that this one does not know.
        let file: serde_json::Map<_, _> = serde_json::from_str(text).map_err(damaged)?;
        if let Some(version) = file.get("version") {
            readable(version)?;
        }
        let machine: Self = serde_json::from_str(text).map_err(damaged)?;
        machine.validate()?;
        Ok(machine)
    }

    /// The text of its file.
    pub fn to_json(&self) -> String {
        format!("{:#}\n", serde_json::json!(self))
    }

    /// Gives it the name by which explain says which profile priced a plan, such as that of its file.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// What [`named`](Self::named) gave it, or else whether it is the built-in one.
    pub fn name(&self) -> &str {
        match &self.name {
            Some(name) => name,
            None if *self == Self::default() => "built-in",
            None => "unnamed",
        }
    }

    /// The profile as a job with so many bytes of files meets it. Repeated scans of more than a cache holds never hit.
    #[doc(hidden)]
    #[must_use]
    pub fn with_files(&self, bytes: u64) -> Self {
        let is_cached = bytes as f64 <= self.file_cache_bytes;
        let machine = self.clone().named(self.name());
        if is_cached {
            Self { disk_bandwidth: self.total_read_bandwidth, ..machine }
        } else {
            Self { spill_bandwidth: self.write_bandwidth.min(self.spill_bandwidth), ..machine }
        }
    }

    /// How many times as fast so many busy threads are as one.
    pub(crate) fn speedup(&self, threads: f64) -> f64 {
        1.0 + (threads - 1.0) * self.thread_gain.min(1.0)
    }

    /// The seconds to move a byte of a working set that each of `threads` threads has.
    pub(crate) fn seconds_per_byte(&self, working_set: f64, threads: usize) -> f64 {
        // A cache holds part of a larger set, and not all of it can be counted on.
        let within = |bytes: f64| (0.75 * bytes / working_set.max(1.0)).min(1.0);
        let own = within(self.cache_bytes);
        let shared = within(self.shared_cache_bytes / threads as f64).max(own);
        own / self.cache_bandwidth
            + (shared - own) / self.shared_cache_bandwidth
            + (1.0 - shared) / self.memory_bandwidth
    }
}
