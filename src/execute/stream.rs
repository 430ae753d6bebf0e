//! A round that reads a table itself. The threads decode, and one sweeper takes their batches in order.

use std::{ops::Range, sync::atomic::Ordering::Relaxed};

use aggplan_planner::{Exec, Kind};
use itertools::Itertools;

use super::{
    Stop,
    combiner::{Combiner, Scalars, cut},
    round::{Round, Window},
    sweeper::Sweeper,
};
use crate::{
    DType,
    coordinator::{Master, Verdict},
    error::require,
    runtime::lock,
    table::{Batch, Dropped, Feed, Reading},
};

impl Round<'_> {
    pub fn stream(&self) -> Result<Scalars, Stop> {
        let (run, prepared, configuration) =
            (self.run, self.run.prepared, &self.node.configuration);
        let feed = prepared.setup.intake.feed.as_ref().expect("only a table is read in order");
        let reading = Reading {
            leaves_out_weightless: !prepared.rows.reads_weightless(),
            ..feed.reading(run.session.runtime, prepared.job.value_rules(), &prepared.usage)
        };
        let (mut sweeper, windows) = (Sweeper::new(self), self.windows().collect_vec());
        let (mut done, mut seen, mut dropped, carried) =
            (0, 0, Dropped::default(), &mut *lock(&run.carried));
        sweeper.fit(&windows)?;
        reading.run(
            run.session,
            &*feed.table,
            configuration.exec == Exec::Threads,
            configuration.threads,
            |batch| -> Result<(), Stop> {
                carried.iter_mut().try_for_each(|stager| stager.push(&batch))?;
                dropped.append(&batch.dropped);
                seen += batch.rows as u64;
                for rows in batch.stretches().flat_map(|rows| {
                    cut(rows.start as u64..rows.end as u64, configuration.block_rows)
                }) {
                    sweeper.load(feed, &batch, rows.start as usize..rows.end as usize, &windows);
                    let first = done;
                    done += rows.end - rows.start;
                    sweeper.block(first..done, &windows)?;
                }
                Ok(())
            },
        )?;
        let why = if seen > dropped.count {
            "weights must not all be zero"
        } else {
            dropped.why_no_rows()
        };
        require!(done > 0, "{}: {why}", feed.name());
        *lock(&run.findings) = reading.findings(feed.schema());
        run.other_bytes_read.fetch_add(reading.bytes_read.into_inner(), Relaxed);
        *lock(&run.dropped) = dropped;
        let (state, mut combiner) = (sweeper.state(0)?, Combiner::new(self));
        drop(sweeper);
        combiner.combine(state)?;
        let (Verdict::Halt(scalars) | Verdict::Continue(scalars)) = combiner.end_round()?;
        Ok(scalars)
    }
}

impl Sweeper<'_> {
    /// Copies some rows of a batch into the blocks of the inputs that they are.
    fn load(&mut self, feed: &Feed, batch: &Batch, rows: Range<usize>, windows: &[Window]) {
        let (round, prepared) = (self.round, self.round.run.prepared);
        for (position, &id) in round.node.schedule.reads.iter().enumerate() {
            let (input, view) = prepared.input(id).expect("all that it reads is of the table");
            if round[id].kind != Kind::Stack || batch.tensors.is_empty() {
                let column = feed.projection.numbers.iter().position(|it| it.input == input);
                let (values, width) = column
                    .map_or((&batch.values, feed.projection.stack.len()), |at| {
                        (&batch.numbers[at], 1)
                    });
                let values = bytemuck::cast_slice(&values[rows.start * width..rows.end * width]);
                self.registers
                    .block(position, 0)
                    .buffer(DType::F64, rows.len(), width)
                    .copy_from_slice(values);
                continue;
            }
            for (index, window) in windows.iter().enumerate() {
                let dtype = view.dtypes[window.band];
                let row = self.registers.block(position, index).buffer(dtype, 1, window.width());
                for piece in view.layout.pieces(window.band, window.columns.clone()) {
                    let bytes = batch.tensors[view.positions[0][piece.segment]].bytes();
                    row[piece.column * dtype.size()..][..bytes.len()].copy_from_slice(bytes);
                }
            }
        }
    }
}
