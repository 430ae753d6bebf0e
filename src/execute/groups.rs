//! The state of one aggregate for one strip of columns, with all its groups.

use std::{ops::Range, sync::Arc};

use aggplan_aggregators::{
    Aggregator, AnyTile, ErrorKind, GroupedAccumulator, GroupedRows, Grouping, Intrinsic, Registry,
    Tile, Unrounded, is_missing,
};
use aggplan_planner::NodeId;

use super::{across_rows::Rows, remote, round::Round, sorter::Sorter};
use crate::Result;

/// About how many results are handed on at once.
const VALUES_AT_ONCE: usize = 1024;

/// What the states of a strip have in common.
pub(super) struct Form {
    pub intrinsic: Arc<Intrinsic>,
    pub width: usize,
    /// The groups that it holds, of so many in all. Without `by` there are none.
    pub groups: Option<(Range<u64>, u64)>,
    pub is_masked: bool,
    /// Whether one accumulator holds them. If not, each group has an aggregator, and with a mask each cell.
    pub is_together: bool,
}

impl Form {
    fn len(&self) -> usize {
        self.groups.as_ref().map_or(1, |(held, _)| (held.end - held.start) as usize)
    }

    fn cells(&self) -> usize {
        if self.is_masked { self.width } else { 1 }
    }
}

pub(super) struct Groups {
    pub form: Arc<Form>,
    /// Each is made for its first row. With it is whether it needs no more rounds.
    apart: Vec<Option<(Aggregator, bool)>>,
    together: Option<Box<dyn GroupedAccumulator>>,
}

fn accumulate(
    (aggregator, is_complete): &mut (Aggregator, bool),
    values: AnyTile<'_>,
    weights: Option<Tile<'_>>,
) -> Result<()> {
    Ok(match (values, weights) {
        _ if *is_complete => Ok(()),
        (AnyTile::Dense(values), None) => aggregator.accumulate_tiles(&[values]),
        (AnyTile::Dense(values), Some(weights)) => aggregator.accumulate_tiles(&[values, weights]),
        (AnyTile::Sparse(values), _) => aggregator.accumulate_sparse(&values, weights.as_ref()),
    }?)
}

impl Groups {
    pub fn new(form: Arc<Form>) -> Self {
        let count = if form.is_together { 0 } else { form.len() * form.cells() };
        Self { form, apart: (0..count).map(|_| None).collect(), together: None }
    }

    fn apart(&mut self, at: usize, registry: &Registry) -> Result<&mut (Aggregator, bool)> {
        Ok(match &mut self.apart[at] {
            Some(made) => made,
            none => none.insert((registry.create(self.form.intrinsic.clone())?, false)),
        })
    }

    fn together(&mut self, registry: &Registry) -> Result<&mut dyn GroupedAccumulator> {
        Ok(match &mut self.together {
            Some(made) => made,
            none => none.insert(registry.create_grouped(
                &self.form.intrinsic,
                Grouping::new(self.form.len(), self.form.is_masked),
            )?),
        }
        .as_mut())
    }

    pub fn expect_rows(&mut self, rows: u64, registry: &Registry) -> Result<()> {
        (0..self.apart.len())
            .try_for_each(|at| self.apart(at, registry).map(|it| it.0.expect_rows(rows as usize)))
    }

    pub fn feed(
        &mut self,
        registry: &Registry,
        rows: &Rows<'_>,
        sorter: &mut Sorter,
    ) -> Result<()> {
        if let Some(factors) = rows.factors {
            return Ok(self.apart(0, registry)?.0.accumulate_scaled(rows.values, factors)?);
        }
        match (&rows.labels, &self.form.groups) {
            (Some(labels), Some((held, all))) => sorter.take_labels(labels, held.start, *all)?,
            _ if !self.form.is_masked => {
                return accumulate(self.apart(0, registry)?, rows.values, rows.weights);
            }
            _ if self.form.is_together => {}
            _ => sorter.take_one_group(rows.values.rows()),
        }
        let (len, cells) = (self.form.len(), self.form.cells());
        if self.form.is_together {
            let mut grouped = GroupedRows::new(rows.values);
            (grouped.groups, grouped.weights, grouped.presence) =
                (rows.labels.map(|_| &sorter.labels[..]), rows.weights, rows.presence);
            return Ok(self.together(registry)?.fold(&grouped, &mut sorter.widened)?);
        }
        let AnyTile::Dense(values) = rows.values else {
            let mut held = sorter.labels.iter().enumerate().filter(|it| (*it.1 as usize) < len);
            return held.try_for_each(|(row, &group)| {
                let Rows { values, weights, .. } = rows.part(row..row + 1);
                accumulate(self.apart(group as usize, registry)?, values, weights)
            });
        };
        let (mut of_values, mut of_weights, mut present) =
            (Vec::with_capacity(values.rows()), Vec::new(), Vec::new());
        for (group, all) in sorter.sorted(len) {
            for cell in 0..cells {
                let (mut values, mut picked) = (values, all);
                if let Some(presence) = &rows.presence {
                    present.clear();
                    present.extend(
                        all.iter()
                            .filter(|&&row| !is_missing(presence.row::<f64>(row as usize)[cell])),
                    );
                    (values, picked) = (values.part(0..values.rows(), cell..cell + 1), &present);
                }
                if !picked.is_empty() {
                    let weights =
                        rows.weights.map(|weights| weights.picked(picked, &mut of_weights));
                    accumulate(
                        self.apart(group * cells + cell, registry)?,
                        AnyTile::Dense(values.picked(picked, &mut of_values)),
                        weights,
                    )?;
                }
            }
        }
        Ok(())
    }

    pub fn merged(mut self, later: Self) -> aggplan_aggregators::Result<Self> {
        for (earlier, later) in self.apart.iter_mut().zip(later.apart) {
            match (earlier.as_mut(), later) {
                (Some(earlier), Some(later)) => earlier.0.merge(later.0)?,
                (None, later) => *earlier = later,
                (Some(_), None) => {}
            }
        }
        match (&mut self.together, later.together) {
            (Some(earlier), Some(later)) => earlier.merge(&*later)?,
            (earlier, later) => *earlier = earlier.take().or(later),
        }
        Ok(self)
    }

    pub fn save(mut self, message: &mut remote::Writer) -> Result<()> {
        for aggregator in self.apart {
            message.bytes(&aggregator.map_or(Vec::new(), |it| it.0.serialize()))?;
        }
        let floats =
            self.together.as_mut().map(|it| it.floats().expect("a built-in one has floats"));
        message.put(&floats.is_some())?;
        floats.map_or(Ok(()), |floats| message.bytes(bytemuck::cast_slice(floats)))
    }

    /// Restores into a new one what [`save`](Self::save) wrote.
    pub fn load(&mut self, registry: &Registry, message: &mut remote::Reader<'_>) -> Result<()> {
        for aggregator in &mut self.apart {
            if let state @ [_, ..] = message.bytes()? {
                *aggregator =
                    Some((registry.deserialize(self.form.intrinsic.clone(), state)?, false));
            }
        }
        if message.take()? {
            message.fill(bytemuck::cast_slice_mut(
                self.together(registry)?.floats().unwrap_or_default(),
            ))?;
        }
        Ok(())
    }

    /// Called after the last row. Returns whether any aggregator needs all the rows again.
    pub fn next_round(&mut self) -> bool {
        let open = self.apart.iter_mut().flatten().filter(|it| !it.1);
        open.fold(false, |any, (aggregator, is_complete)| {
            *is_complete = !aggregator.next_round();
            any || !*is_complete
        })
    }

    pub fn reset(&mut self) {
        self.together.iter_mut().for_each(|together| together.reset());
        for (aggregator, is_complete) in self.apart.iter_mut().flatten() {
            aggregator.reset();
            *is_complete = false;
        }
    }

    /// Its groups, as many at a time as are to be finished at once. Only whole rows can be several.
    pub fn batches(&self, is_whole_width: bool) -> impl Iterator<Item = Range<usize>> + use<> {
        let (len, at_once) = (
            self.form.len(),
            if self.form.is_together && is_whole_width {
                (VALUES_AT_ONCE / self.form.width).max(1)
            } else {
                1
            },
        );
        (0..len).step_by(at_once).map(move |start| start..len.min(start + at_once))
    }

    /// The results of one of its batches. A group or a column that has none is NaN.
    pub fn finish(
        &mut self,
        round: &Round<'_>,
        id: NodeId,
        (groups, band): (Range<usize>, usize),
        result: &mut [Unrounded; 1],
    ) -> Result<()> {
        let (registry, width) = (round.run.registry, self.form.width);
        result[0].clear();
        if self.form.is_together {
            let outcome = self.together(registry)?.finish(groups.clone(), &mut result[0]);
            return round.finished(id, outcome, &result[0], groups.len() * width);
        } else if !self.form.is_masked {
            return self.finish_one(round, id, (groups.start, band), result);
        }
        let mut cell = [Unrounded::default()];
        (groups.start * width..groups.end * width).try_for_each(|at| {
            self.finish_one(round, id, (at, band), &mut cell).map(|()| result[0].append(&cell[0]))
        })
    }

    fn finish_one(
        &mut self,
        round: &Round<'_>,
        id: NodeId,
        (at, band): (usize, usize),
        result: &mut [Unrounded; 1],
    ) -> Result<()> {
        let (outcome, form) = (self.apart(at, round.run.registry)?.0.unrounded(result), &self.form);
        match outcome {
            Err(cause)
                if (form.groups.is_some() || form.is_masked)
                    && cause.kind() == ErrorKind::FailedPrecondition =>
            {
                if !round.run.prepared.types.of(id, band).is_float() {
                    let group = form.groups.as_ref().map_or(0, |it| it.0.start)
                        + (at / form.cells()) as u64;
                    let advice = "divide the values by 1 to get NaN for such a group";
                    return Err(round
                        .run
                        .failure(id, &format!("in group {group}, {cause}; {advice}")));
                }
                result[0].clear();
                result[0].floats.resize(form.width / form.cells(), f64::NAN);
                Ok(())
            }
            outcome => round.finished(id, outcome, &result[0], form.width / form.cells()),
        }
    }
}
