//! What a plan knows of a job, apart from the data that a run is given.

use std::sync::Arc;

use aggplan_aggregators::Registry;
use aggplan_planner::{Domain, Extent, Graph, NodeId};
use serde::{Deserialize, Serialize};

use super::{
    rows::ActiveRows,
    types::{TypeContext, Types},
};
use crate::{
    NonFinite, Result,
    layout::Layout,
    source::SharedTable,
    stage::{Census, Keys},
    table::{Feed, Usage, ValueRules},
    tensors::View,
};

/// Shapes, dtypes and sizes. It borrows nothing, and an executor is sent a copy.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Structure {
    pub layout: Arc<Layout>,
    pub types: Types,
    pub rows: Arc<ActiveRows>,
    /// For each of the program's inputs.
    pub inputs: Vec<InputRole>,
    /// Which of those is the first stack.
    pub stack_input: usize,
    pub non_finite: NonFinite,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct InputRole {
    pub name: String,
    /// Whether the table gives it.
    pub is_fed: bool,
    /// Whether its values were checked as they were read, or are group numbers.
    pub is_screened: bool,
}

/// Where the values of one run are.
#[derive(Clone, Copy)]
pub(crate) struct Data<'d> {
    /// For each of the program's inputs that is data.
    pub views: &'d [Option<View<'d>>],
    pub table: Option<DirectTable<'d>>,
}

/// A table that passes read themselves.
#[derive(Clone, Copy)]
pub(crate) struct DirectTable<'d> {
    pub feed: &'d Feed,
    pub rules: ValueRules,
    pub usage: &'d Usage,
    /// What a survey has found, if one came first.
    pub census: Option<&'d Census>,
    /// For executors, the table's files and its keys.
    pub shared: Option<&'d SharedTable>,
    pub keys: Option<&'d Keys>,
}

impl Structure {
    /// The rows and columns that a sweep of a domain reads.
    pub fn extent(&self, domain: Domain) -> Extent {
        self.layout.extent(domain, self.rows.of(domain).len())
    }

    /// Asks the registry of this process about the reductions among some nodes. A copy that was sent
    /// has no descriptions.
    pub fn describe_again(
        &mut self,
        graph: &Graph,
        registry: &Registry,
        nodes: &[NodeId],
    ) -> Result<()> {
        let context = TypeContext { graph, layout: &self.layout, rows: &self.rows, registry };
        nodes.iter().try_for_each(|&id| self.types.describe(context, id))
    }
}
