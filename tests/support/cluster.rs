//! A cluster that only serializes: its tasks run on the calling thread, and get nothing but bytes.

use std::{collections::HashMap, error::Error, sync::Mutex};

use aggplan::cluster::{self, Cluster, ClusterJob, ClusterProfile};

/// By copy and position.
type Parts = HashMap<(u64, u64), Vec<u8>>;

pub struct Double {
    pub profile: ClusterProfile,
    /// Without them, each part is lost after its task.
    pub parts: Option<Mutex<Parts>>,
}

impl Double {
    /// Three executors that cost so little that small jobs are worth sending.
    pub fn new(keeps_parts: bool) -> Self {
        let mut profile = ClusterProfile::new(3, 1);
        (profile.job_seconds, profile.task_seconds) = (1e-4, 1e-4);
        (profile.network_bandwidth, profile.copy_bandwidth) = (2e9, 5e9);
        Self { profile, parts: keeps_parts.then(Mutex::default) }
    }
}

impl Cluster for Double {
    fn profile(&self) -> ClusterProfile {
        self.profile
    }

    fn run(&self, job: &ClusterJob<'_>) -> Result<Vec<Vec<u8>>, Box<dyn Error + Send + Sync>> {
        let answer = |(task, index): (&Vec<u8>, u64)| {
            let Some(copy) = job.copy else { return Ok(cluster::execute(job.shared, task, None)?) };
            let (key, mut parts) = (
                (copy.id, copy.first_part + index),
                self.parts.as_ref().map(|it| it.lock().unwrap()),
            );
            let part = match parts.as_mut().and_then(|parts| parts.remove(&key)) {
                Some(part) => part,
                None => cluster::load(copy.origin, key.1)
                    .inspect(|it| job.count_loaded(it.len() as u64))?,
            };
            let state = cluster::execute(job.shared, task, Some(&part))?;
            parts.map(|mut parts| parts.insert(key, part));
            Ok(state)
        };
        job.tasks.iter().zip(0..).map(answer).collect()
    }

    fn release(&self, copy: u64) {
        self.parts.iter().for_each(|parts| parts.lock().unwrap().retain(|key, _| key.0 != copy));
    }
}
