mod budget;
pub(crate) mod cluster;
mod ledger;
mod status;
mod system;
mod temp_dir;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use aggplan_aggregators::Registry;
pub(crate) use budget::{Budget, Reservation, Terms};
use cluster::{Attached, Cluster};
use rayon::{ThreadPool, ThreadPoolBuilder};
pub use status::{Claim, Status};
pub(crate) use system::{descriptor_quota, usable_memory};

use crate::{Error, Machine, Result, error::require};

const MAX_THREADS: usize = 1024;

/// Threads, a memory budget, a machine profile and a registry. Clones share all of them.
///
/// Jobs that run at once take turns on the threads, and each waits until its plan's memory is free.
#[derive(Debug, Clone)]
pub struct Runtime(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub budget: Budget,
    pub threads: usize,
    pub machine: Machine,
    pub registry: Registry,
    pub temp_dir: PathBuf,
    pub cluster: Option<Attached>,
    pool: Arc<Mutex<Option<Pool>>>,
}

#[derive(Debug)]
struct Pool {
    threads: Arc<ThreadPool>,
    /// A forked child has none of the threads.
    process: u32,
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Stopping threads that are not there could wait for ever on one of their locks.
        if self.process != std::process::id() {
            std::mem::forget(self.threads.clone());
        }
    }
}

/// The settings of a [`Runtime`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct RuntimeBuilder {
    memory: Option<u64>,
    threads: Option<usize>,
    machine: Machine,
    registry: Option<Registry>,
    temp_dir: Option<PathBuf>,
    cluster: Option<Arc<dyn Cluster>>,
}

impl RuntimeBuilder {
    /// The budget in bytes. The default is half of what the process may use.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// The number of threads, from 1 to 1,024. The default is one for each available core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Where values that do not fit the budget go. The default is the system's temporary folder,
    /// or one on a disk if that is in memory. The files there have no names, so none is ever left behind.
    pub fn temp_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { temp_dir: Some(folder.into()), ..self }
    }

    /// The profile by which plans are priced.
    pub fn machine(self, machine: Machine) -> Self {
        Self { machine, ..self }
    }

    /// The aggregators that programs can use. The default is a copy of [`Registry::shared`].
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: Some(registry), ..self }
    }

    /// Lets plans send the passes for which that pays to a cluster.
    pub fn cluster(self, cluster: Arc<dyn Cluster>) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    /// Checks the settings. No thread starts until a plan needs one.
    pub fn build(self) -> Result<Runtime> {
        let threads = self.threads.unwrap_or_else(|| system::cores().min(MAX_THREADS));
        require!(
            (1..=MAX_THREADS).contains(&threads),
            "threads must be from 1 to {MAX_THREADS}, not {threads}"
        );
        self.machine.validate()?;
        if let Some(folder) = &self.temp_dir {
            require!(
                folder.is_dir(),
                "{}: there is no such folder for temporary files",
                folder.display()
            );
        }
        let memory = self.memory.or_else(|| Some(system::usable_memory()? / 2));
        let unknown =
            || Error::System("cannot tell how much memory there is; set a memory budget".into());
        let budget = Budget::new(memory.ok_or_else(unknown)?);
        let Self { machine, registry, temp_dir, cluster, .. } = self;
        let cluster = cluster.map(|cluster| Attached { profile: cluster.profile(), cluster });
        if let Some(Attached { profile, .. }) = &cluster
            && let Some(problem) = profile.problem()
        {
            return Err(Error::invalid(problem));
        }
        let temp_dir = temp_dir.unwrap_or_else(temp_dir::on_disk);
        let registry = registry.unwrap_or_else(Registry::shared);
        Ok(Runtime(Arc::new(Shared {
            budget,
            threads,
            machine,
            registry,
            temp_dir,
            cluster,
            pool: Arc::default(),
        })))
    }
}

impl Runtime {
    /// Starts from the default settings.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// What is reserved of its budget, and which jobs wait.
    pub fn status(&self) -> Status {
        self.0.budget.status()
    }

    /// The same threads and settings, under another budget.
    pub(crate) fn with_budget(&self, budget: Budget) -> Self {
        let shared = &self.0;
        Self(Arc::new(Shared {
            budget,
            threads: shared.threads,
            machine: shared.machine.clone(),
            registry: shared.registry.clone(),
            temp_dir: shared.temp_dir.clone(),
            cluster: shared.cluster.clone(),
            pool: shared.pool.clone(),
        }))
    }

    pub(crate) fn pool(&self) -> Result<Arc<ThreadPool>> {
        let mut pool = lock(&self.0.pool);
        let process = std::process::id();
        if let Some(pool) = pool.as_ref().filter(|pool| pool.process == process) {
            return Ok(pool.threads.clone());
        }
        let builder = ThreadPoolBuilder::new().num_threads(self.0.threads);
        let built = builder.thread_name(|index| format!("aggplan-{index}")).build();
        let built =
            built.map_err(|cause| Error::System(format!("cannot start threads: {cause}")))?;
        Ok(pool.insert(Pool { threads: built.into(), process }).threads.clone())
    }
}

/// A panic under one of our locks fails its own job, and must not fail the next.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
