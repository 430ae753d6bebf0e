//! Passes on other machines.
//!
//! A [`Cluster`] only carries bytes. It takes each task of a [`ClusterJob`] to a process that calls
//! [`execute`], and brings back what that returns. Executors must have the same version of this crate, and
//! see the input files under the same paths.

pub use aggplan_planner::ClusterProfile;

pub use crate::{
    execute::remote::{execute, load},
    runtime::cluster::{Cluster, ClusterJob, SharedCopy},
};
