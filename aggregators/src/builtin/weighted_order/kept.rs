//! Keeps every row that has any weight, since each may turn out to matter.

use alloc::vec::Vec;

use bytemuck::{Pod, pod_read_unaligned};

use super::{WeightedOrder, rounds::Rounds, sorting};
use crate::{
    Accumulator, Level, Result, StateReader, StateWriter, Tile, Unrounded,
    builtin::weights::{self, validate_weights},
    error::require,
    kernels::Network,
};

pub(super) struct KeptRows<T> {
    level: Level,
    order: WeightedOrder,
    values: Vec<T>,
    weights: Vec<f64>,
}

impl<T> KeptRows<T> {
    pub fn new(level: Level, order: WeightedOrder) -> Self {
        Self { level, order, values: Vec::new(), weights: Vec::new() }
    }

    fn compute(&self, values: &Tile<'_>, weights: &Tile<'_>, result: &mut Unrounded) -> Result<()> {
        self.order.reserve(result);
        if values.rows() <= Network::MAX_ROWS {
            sorting::push_results(self.level, &self.order, values, weights, result)
        } else {
            Rounds::push_results(self.level, &self.order, values, weights, result)
        }
    }
}

impl<T: Pod + Send> Accumulator for KeptRows<T> {
    fn validate(&self, inputs: &[Tile<'_>]) -> Result<()> {
        validate_weights(&inputs[1])
    }

    fn fold(&mut self, inputs: &[Tile<'_>]) {
        let weight_of = weights::column(&inputs[1]);
        for row in 0..inputs[0].rows() {
            let weight = weight_of(row);
            if weight > 0.0 {
                self.values.extend_from_slice(inputs[0].row(row));
                self.weights.push(weight);
            }
        }
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        self.values.extend_from_slice(&later.values);
        self.weights.extend_from_slice(&later.weights);
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        let WeightedOrder { dtype, width, .. } = self.order;
        let rows = self.weights.len();
        let values = Tile::strided(dtype, bytemuck::cast_slice(&self.values), rows, width, width)?;
        self.compute(&values, &Tile::new(&self.weights, rows, 1)?, &mut outputs[0])
    }

    fn reset(&mut self) {
        self.values.clear();
        self.weights.clear();
    }

    fn save(&self, state: &mut StateWriter) {
        state.bytes(bytemuck::cast_slice(&self.weights));
        state.bytes(bytemuck::cast_slice(&self.values));
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        let (weights, rest) = state.bytes()?.as_chunks();
        let values = state.bytes()?;
        let rows = weights.len();
        let expected = rows.checked_mul(self.order.width * size_of::<T>());
        require!(
            rest.is_empty() && expected == Some(values.len()),
            "the state does not hold {rows} rows"
        );
        self.weights.extend(weights.iter().copied().map(f64::from_le_bytes));
        self.values.extend(values.chunks_exact(size_of::<T>()).map(pod_read_unaligned::<T>));
        validate_weights(&Tile::new(&self.weights, rows, 1)?)
    }

    fn expect_rows(&mut self, rows: usize) {
        // Only a hint: if it cannot be met, folding grows the vectors as rows really come.
        let _ = self.values.try_reserve_exact(rows.saturating_mul(self.order.width));
        let _ = self.weights.try_reserve_exact(rows);
    }

    fn finish_tile(&mut self, inputs: &[Tile<'_>], outputs: &mut [Unrounded]) -> Result<()> {
        self.compute(&inputs[0], &inputs[1], &mut outputs[0])
    }
}
