//! A table as an executor is told of it.

use aggplan_aggregators::Registry;
use serde::{Deserialize, Serialize};

use crate::{
    Result, Runtime,
    source::SharedTable,
    table::{Feed, Projection, Usage, ValueRules},
};

#[derive(Serialize, Deserialize)]
pub(super) struct SentTable {
    table: SharedTable,
    input: usize,
    input_name: String,
    projection: Projection,
    pub rules: ValueRules,
    pub usage: Usage,
    /// That of the driver, from which the pace of a reading follows.
    pub budget: u64,
}

/// That of one task. The plan keeps a task within the budget, so nothing is reserved of it.
pub(super) fn executor_runtime(budget: u64) -> Result<Runtime> {
    Runtime::builder().memory(budget).threads(1).registry(Registry::default()).build()
}

impl SentTable {
    pub fn new(
        runtime: &Runtime,
        table: &SharedTable,
        feed: &Feed,
        rules: ValueRules,
        usage: &Usage,
    ) -> Self {
        Self {
            table: table.clone(),
            input: feed.input,
            input_name: feed.input_name.clone(),
            projection: feed.projection.clone(),
            rules,
            usage: usage.clone(),
            budget: runtime.0.budget.total,
        }
    }

    /// Opens all its files, so that its columns are those that the driver found.
    pub fn open(&self, runtime: &Runtime) -> Result<Feed> {
        let table = self.table.clone().open(&runtime.0.temp_dir)?;
        table.check(&self.projection)?;
        Ok(Feed {
            table,
            input: self.input,
            input_name: self.input_name.clone(),
            projection: self.projection.clone(),
        })
    }
}
