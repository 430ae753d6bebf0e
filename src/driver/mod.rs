//! Takes a job to its outputs: plans it, runs the plan, plans again where it must, and commits.
//!
//! ```text
//! prepared     `PreparedPlan`, which runs a plan on new inputs
//! plan         `Runtime::optimize` and the public `Plan`
//! attempts     the one loop that runs a plan, and plans again for a `Reason`
//! commit, report, staging, classes, copier, finishing, saved_job, explanation   the steps of that loop, and what a plan says
//! planning     the choice among a job's routes and forms
//! ```

mod attempts;
mod classes;
mod commit;
mod copier;
mod explanation;
mod finishing;
mod plan;
mod planning;
mod prepared;
mod report;
mod saved_job;
mod staging;

pub use explanation::Explanation;
pub use plan::Plan;
pub use prepared::PreparedPlan;
