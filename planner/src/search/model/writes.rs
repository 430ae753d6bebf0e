//! What a pass writes to its outputs, and keeps for later ones.

use super::{calls::Call, region::Region};
use crate::{
    Kind, Machine, NodeId,
    geometry::LANES,
    search::moves::{LogicalPass, Space},
};

#[derive(Default)]
pub(in crate::search) struct Writes {
    file_bytes: f64,
    spilled_bytes: f64,
    kept_bytes: f64,
    /// The writes to files for each tile or row of a stack, and for each block of the vectors.
    pub of_stacks: f64,
    pub of_vectors: f64,
}

impl Writes {
    pub(super) fn of(
        space: &Space<'_>,
        pass: &LogicalPass,
        region: &Region,
        calls: &[Call<'_>],
    ) -> Self {
        let mut writes = Self::default();
        for &id in pass.keeps.iter().filter(|&&id| space.graph[id].kind != Kind::Scalar) {
            writes.kept_bytes += space.topology.bytes(id);
            if space.placement.is_spilled(id) {
                writes.spilled_bytes += space.topology.bytes(id);
                writes.count(space, region, id, 1.0);
            }
        }
        for &id in calls.iter().flat_map(|call| call.instruction.outputs()) {
            let output = &space.problem.statistics.outputs[&id];
            writes.file_bytes += output.bytes as f64 * output.files as f64;
            writes.count(space, region, id, output.files as f64);
        }
        writes
    }

    fn count(&mut self, space: &Space<'_>, region: &Region, id: NodeId, files: f64) {
        match space.graph[id].kind {
            Kind::Stack => self.of_stacks += files,
            // A block has only a part of each group's row.
            Kind::PerColumn if region.columns > LANES as u64 => {
                self.of_vectors += files * region.breadth_of(space.graph, id) as f64
            }
            _ => self.of_vectors += files,
        }
    }

    /// Threads do not share this time.
    pub fn seconds(&self, machine: &Machine) -> f64 {
        self.file_bytes / machine.write_bandwidth
            + self.spilled_bytes / machine.spill_bandwidth
            + self.kept_bytes / machine.large_page_bandwidth
    }
}
