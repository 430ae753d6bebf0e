//! Replaces each value of a stored one with a result of its line, such as the line's sum or its rank there.

use aggplan_aggregators::Tile;
use aggplan_planner::{AlongLines, LineFunction, Lines, NodeId};

use super::{
    kernels,
    ranges::{TileOrigin, cut},
    run::{
        Environment,
        store::{Filling, section_of},
    },
};
use crate::Result;

pub(super) fn replace(
    env: &Environment<'_>,
    id: NodeId,
    along: AlongLines,
    filling: &Filling,
) -> Result<()> {
    let section = section_of(env, id, None);
    let room = along.room as usize;
    let mut worker = LineWorker {
        env,
        along,
        filling,
        values: Vec::with_capacity(room),
        line: Vec::new(),
        for_ranks: vec![0; if along.function == LineFunction::Rank { 2 * room } else { 0 }],
    };
    for range in &section.columns {
        for piece in env.layout().pieces(range.band, range.columns.clone()) {
            let tensor = &env.layout().segments[piece.segment];
            for row in section.rows.clone() {
                let origin = TileOrigin { band: range.band, row, column: tensor.start };
                worker.tensor(origin, tensor.len, Lines::of(&tensor.shape, along.axis))?;
            }
        }
    }
    Ok(())
}

struct LineWorker<'w> {
    env: &'w Environment<'w>,
    along: AlongLines,
    filling: &'w Filling,
    values: Vec<f64>,
    /// One line whose values lie apart in `values`.
    line: Vec<f64>,
    for_ranks: Vec<u64>,
}

/// Some runs of stored values, each `step` after the last.
struct Runs {
    origin: TileOrigin,
    count: u64,
    length: u64,
    step: u64,
}

impl LineWorker<'_> {
    /// One row of one tensor. A slab is the lines that are interleaved with each other.
    fn tensor(&mut self, origin: TileOrigin, len: u64, lines: Lines) -> Result<()> {
        let room = self.along.room;
        let slab = lines.length * lines.stride;
        let at = |offset: u64| TileOrigin { column: origin.column + offset, ..origin };
        if slab <= room {
            for slabs in cut(0..len, room / slab * slab) {
                let length = slabs.end - slabs.start;
                self.runs(&Runs { origin: at(slabs.start), count: 1, length, step: 0 }, lines)?;
            }
            return Ok(());
        }
        for start in (0..len).step_by(slab as usize) {
            for some in cut(0..lines.stride, room / lines.length) {
                let width = some.end - some.start;
                let origin = at(start + some.start);
                let runs = Runs { origin, count: lines.length, length: width, step: lines.stride };
                self.runs(&runs, Lines { stride: width, ..lines })?;
            }
        }
        Ok(())
    }

    /// Reads runs that together are whole slabs, works on their lines, and writes them back.
    fn runs(&mut self, runs: &Runs, lines: Lines) -> Result<()> {
        self.env.session.go_on()?;
        let length = runs.length as usize;
        let origins = (0..runs.count)
            .map(|run| TileOrigin { column: runs.origin.column + run * runs.step, ..runs.origin });
        self.values.resize(runs.count as usize * length, 0.0);
        for (origin, run) in origins.clone().zip(self.values.chunks_mut(length)) {
            self.filling.read(origin, run)?;
        }
        let stride = lines.stride as usize;
        for slab in self.values.chunks_mut(lines.length as usize * stride) {
            if stride == 1 {
                kernels::lines::replace(self.along.function, slab, &mut self.for_ranks);
                continue;
            }
            for first in 0..stride {
                self.line.clear();
                self.line.reserve_exact(lines.length as usize);
                self.line.extend(slab[first..].iter().step_by(stride));
                kernels::lines::replace(self.along.function, &mut self.line, &mut self.for_ranks);
                for (slot, &result) in slab[first..].iter_mut().step_by(stride).zip(&self.line) {
                    *slot = result;
                }
            }
        }
        for (origin, run) in origins.zip(self.values.chunks(length)) {
            self.filling.write(origin, &Tile::of_row(run))?;
        }
        Ok(())
    }
}
