//! What the registers and the scratch space of a pass must have room for.

use super::calls::Call;
use crate::{
    Action, Kind, Op, Schedule,
    geometry::TILE_COLUMNS,
    search::{moves::Space, scalars},
};

/// A value as f64, and then in the dtype of its sink.
const WRITTEN_BYTES: f64 = 16.0;
/// A result after rounding.
const ROUNDED_BYTES: f64 = 8.0;
/// The results of a list are held as a strip has them, in a vector that doubles for all strips, and
/// while they are transposed.
const LISTED_COPIES: f64 = 4.0;

pub(in crate::search) struct Scratch {
    pub tile_registers: usize,
    pub lasting_registers: usize,
    pub strips: usize,
    /// For each vector register, its values for each row or column along the sweep.
    pub vector_registers: Vec<f64>,
    /// Likewise, the values that are being gathered for a register.
    pub gathered_values: f64,
    /// Whether operands may have to be widened.
    pub widens_operands: bool,
    /// The greatest breadth that a kernel works on.
    pub breadth: f64,
    /// The most bytes of a result for each row or column along the sweep.
    pub result_bytes: f64,
    /// The most further bytes for each column that an aggregator with a list finishes at once.
    pub listed_bytes: f64,
    /// The most that one call allocates.
    pub call_bytes: f64,
}

impl Scratch {
    pub(super) fn of(space: &Space<'_>, schedule: &Schedule, calls: &[Call<'_>]) -> Self {
        let mut scratch = Self {
            tile_registers: schedule.tile_registers,
            lasting_registers: schedule.lasting_registers,
            strips: schedule.strips,
            vector_registers: vec![0.0; schedule.vector_registers],
            gathered_values: 0.0,
            widens_operands: false,
            breadth: 1.0,
            result_bytes: 0.0,
            listed_bytes: 0.0,
            call_bytes: 0.0,
        };
        for call in calls {
            scratch.add(space, call);
        }
        scratch
    }

    fn add(&mut self, space: &Space<'_>, call: &Call<'_>) {
        let instruction = call.instruction;
        if let Some(register) = instruction.result
            && call.node.kind != Kind::Stack
        {
            self.vector_registers[register] = self.vector_registers[register].max(call.breadth);
        }
        self.widens_operands |= match instruction.action {
            Action::Compute => true,
            Action::Aggregate { is_scaled, .. } => is_scaled || !call.is_across_rows,
            Action::Write | Action::Keep => false,
        };
        if !instruction.outputs().is_empty() {
            // An aggregator hands on a few groups at a time.
            self.hold_result(WRITTEN_BYTES * if call.is_across_rows { 1.0 } else { call.breadth });
        }
        if call.is_across_rows {
            let columns =
                space.topology.bands(call.id).map(|band| band.width as usize).max().unwrap_or(0);
            for info in space.placement.infos(call.id) {
                // The strips of a block are finished one at a time, each into a result of its own.
                let of_strip = info.result_bytes * TILE_COLUMNS.min(columns) as u64;
                self.call_bytes = self.call_bytes.max((info.scratch_bytes + of_strip) as f64);
                self.hold_result(info.result_bytes as f64 + ROUNDED_BYTES);
                if call.results > 1.0 {
                    let of_result = LISTED_COPIES * info.result_bytes as f64 + WRITTEN_BYTES;
                    if call.is_on_tiles {
                        self.listed_bytes = self.listed_bytes.max(call.results * of_result);
                    } else {
                        let of_all = call.breadth * of_result + info.scratch_bytes as f64;
                        self.call_bytes = self.call_bytes.max(of_all);
                    }
                }
            }
            return;
        }
        self.breadth = self.breadth.max(call.widest);
        if let Some(info) = call.reducer {
            let of_row = (info.result_bytes as f64 + ROUNDED_BYTES) * call.breadth;
            let is_along = matches!(instruction.action, Action::Aggregate { is_along: true, .. });
            if call.node.op.is_within_tensors() && !is_along {
                // It is finished after the sweep, a row at a time.
                self.call_bytes = self.call_bytes.max(of_row);
            } else {
                self.hold_result(of_row);
            }
        }
        match call.node.op {
            Op::Gather if instruction.result.is_some() => self.gathered_values += call.breadth,
            // Without a register, the rows of a stack are gathered in a buffer of their own.
            Op::GatherColumns if call.is_on_tiles && instruction.result.is_none() => {
                self.gathered_values += call.breadth
            }
            Op::Gather | Op::GatherColumns => self.hold_result(ROUNDED_BYTES * call.widest),
            Op::Product | Op::AcrossExtra { .. } => {
                self.call_bytes = self.call_bytes.max(scalars::call_bytes(space.problem, call.id))
            }
            Op::AlongLines(along) => self.call_bytes = self.call_bytes.max(along.bytes() as f64),
            Op::Rank => self.call_bytes = self.call_bytes.max(8.0 * call.widest),
            _ => {}
        }
    }

    fn hold_result(&mut self, bytes: f64) {
        self.result_bytes = self.result_bytes.max(bytes);
    }
}
