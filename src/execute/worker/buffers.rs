//! A worker's buffers, allocated from the list in its plan node.

use aggplan_aggregators::Buffer;
use aggplan_planner::{BlockOf, PlanNode, Purpose};

use crate::{execute::kernels::Scratch, tensors::Block};

/// What is not listed gets no room.
fn bytes(node: &PlanNode, purpose: Purpose) -> usize {
    let listed = node.buffers.iter().find(|buffer| buffer.purpose == purpose);
    listed.map_or(0, |buffer| buffer.bytes as usize)
}

pub(super) fn buffer(node: &PlanNode, purpose: Purpose) -> Buffer {
    Buffer::with_room(bytes(node, purpose))
}

/// One of so many equal buffers that serve a purpose together.
pub(super) fn share(node: &PlanNode, purpose: Purpose, count: usize) -> Buffer {
    Buffer::with_room(bytes(node, purpose) / count)
}

pub(super) fn block<'r>(node: &PlanNode, of: BlockOf) -> Block<'r> {
    let listed_rows = bytes(node, Purpose::RowList(of)) / size_of::<&[u8]>();
    Block::with_room(bytes(node, Purpose::Block(of)), listed_rows)
}

pub(super) fn scratch(node: &PlanNode) -> Scratch {
    let operands = std::array::from_fn(|operand| buffer(node, Purpose::Operand(operand)));
    Scratch { operands, strips: buffer(node, Purpose::Strips), ..Scratch::default() }
}
