//! A sum or a mean for each of several weights of a row: the product WᵀX.

use alloc::{boxed::Box, vec, vec::Vec};

use crate::{
    Accumulator, DType, Description, Factory, Intrinsic, Level, Registry, Result, Size, SparseTile,
    StateReader, StateWriter, Tile, Unrounded,
    error::{invalid, require},
    kernels::{Part, TILE_PRODUCT_BYTES, add_transposed_product},
};

/// A multiply and add in registers, where a vectorized addition from memory costs 1.
const TERM_OPERATIONS: f64 = 0.4;
/// The parameter by which a caller says that the weights are the values themselves.
const SYMMETRIC: &str = "symmetric";

pub(super) struct WeightedSums {
    pub averages: bool,
}

/// An intrinsic of weighted sums that was found well formed.
#[derive(Clone, Copy)]
struct Spec {
    width: usize,
    weights: usize,
    is_symmetric: bool,
}

impl Spec {
    fn new(intrinsic: &Intrinsic) -> Result<Self> {
        let Intrinsic { uri, inputs, outputs, parameters, nested, .. } = intrinsic;
        let mistake =
            || invalid!("`{uri}` takes values and weights, and has an output for each pair");
        let ([values, weights], [output], []) = (&inputs[..], &outputs[..], &nested[..]) else {
            return Err(mistake());
        };
        let width = values.element_count().ok_or_else(mistake)?;
        let weights = weights.element_count().ok_or_else(mistake)?;
        let pairs = width.checked_mul(weights).filter(|&it| it < isize::MAX as usize / 128);
        if weights == 0 || pairs.is_none() || output.element_count() != pairs {
            return Err(mistake());
        }
        let has_strings = inputs.iter().chain(outputs).any(|spec| spec.dtype == DType::String);
        require!(!has_strings, "`{uri}` takes numbers, not strings");
        let is_symmetric = intrinsic.number(SYMMETRIC).is_some();
        require!(
            parameters.len() == usize::from(is_symmetric),
            "`{uri}` takes no parameter but `{SYMMETRIC}`"
        );
        Ok(Self { width, weights, is_symmetric })
    }
}

impl Factory for WeightedSums {
    fn describe(&self, intrinsic: &Intrinsic, _rows: u64) -> Result<Description> {
        let Spec { weights, is_symmetric, .. } = Spec::new(intrinsic)?;
        let column = (weights * size_of::<f64>()) as u64;
        let terms = if is_symmetric { weights.div_ceil(2) } else { weights };
        let state = Size::new(size_of::<Sums>() as u64 + column, column);
        Ok(Description {
            scratch_bytes: TILE_PRODUCT_BYTES as u64,
            notices_non_finite: true,
            takes_sparse: true,
            ..Description::new(state, 2.0 + TERM_OPERATIONS * terms as f64)
        })
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        let Spec { width, weights, is_symmetric } = Spec::new(intrinsic)?;
        Ok(Box::new(Sums {
            level: registry.level(),
            width,
            weights,
            // A strip of a wider row has only some of the columns that the weights are.
            part: if is_symmetric && width == weights { Part::Upper } else { Part::Whole },
            sums: vec![0.0; weights * width],
            totals: self.averages.then(|| vec![0.0; weights]),
        }))
    }
}

struct Sums {
    level: Level,
    width: usize,
    weights: usize,
    part: Part,
    /// A row for each weight.
    sums: Vec<f64>,
    /// The sum of each weight, for means.
    totals: Option<Vec<f64>>,
}

/// Visits each weight of a row with its place.
#[inline(always)]
fn each_weight(weights: &Tile<'_>, row: usize, mut visit: impl FnMut(usize, f64)) {
    if weights.dtype() == DType::F64 {
        weights.row(row).iter().enumerate().for_each(|(at, &weight)| visit(at, weight));
    } else {
        (0..weights.columns()).for_each(|at| visit(at, weights.float(row, at)));
    }
}

impl Sums {
    fn check_weights(&self, weights: &Tile<'_>) -> Result<()> {
        if self.totals.is_none() {
            return Ok(());
        }
        let mut wrong = None;
        for row in 0..weights.rows() {
            each_weight(weights, row, |_, weight| {
                if !(0.0..f64::INFINITY).contains(&weight) {
                    wrong = Some(weight);
                }
            });
        }
        match wrong {
            Some(it) => Err(invalid!("weights must be finite and not negative, but one is {it}")),
            None => Ok(()),
        }
    }

    fn add_to_totals(&mut self, weights: &Tile<'_>) {
        let Some(totals) = &mut self.totals else { return };
        for row in 0..weights.rows() {
            each_weight(weights, row, |at, weight| totals[at] += weight);
        }
    }

    fn numbers(&self) -> impl Iterator<Item = &f64> {
        self.sums.iter().chain(self.totals.iter().flatten())
    }

    fn numbers_mut(&mut self) -> impl Iterator<Item = &mut f64> {
        self.sums.iter_mut().chain(self.totals.iter_mut().flatten())
    }
}

impl Accumulator for Sums {
    fn validate(&self, inputs: &[Tile<'_>]) -> Result<()> {
        self.check_weights(&inputs[1])
    }

    fn fold(&mut self, inputs: &[Tile<'_>]) {
        add_transposed_product(self.level, &inputs[1], &inputs[0], self.part, &mut self.sums);
        self.add_to_totals(&inputs[1]);
    }

    fn fold_sparse(&mut self, values: &SparseTile<'_>, weights: Option<&Tile<'_>>) -> Result<()> {
        let weights = weights.ok_or_else(|| invalid!("the rows have no weights"))?;
        self.check_weights(weights)?;
        // A weight of 0 must not hide a NaN.
        let may_skip = Tile::of_row(values.values()).is_finite(self.level);
        for row in 0..values.rows() {
            let (columns, values) = values.row(row);
            each_weight(weights, row, |at, weight| {
                if weight == 0.0 && may_skip {
                    return;
                }
                let sums = &mut self.sums[at * self.width..][..self.width];
                for (&column, value) in columns.iter().zip(values) {
                    sums[column as usize] += weight * value;
                }
            });
        }
        self.add_to_totals(weights);
        Ok(())
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        for (sum, more) in self.sums.iter_mut().zip(&later.sums) {
            *sum += more;
        }
        for (total, more) in self.totals.iter_mut().flatten().zip(later.totals.iter().flatten()) {
            *total += more;
        }
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        let result = &mut outputs[0];
        if let Some(total) = self.totals.iter().flatten().find(|&&total| total >= 1e250) {
            return Err(invalid!("the weights add up to {total:e}; scale them to under 1e250"));
        }
        result.reserve(self.sums.len(), false);
        for column in 0..self.width {
            for weight in 0..self.weights {
                let sum = match self.part {
                    Part::Upper if weight > column => self.sums[column * self.width + weight],
                    _ => self.sums[weight * self.width + column],
                };
                result.suspect |= !sum.is_finite();
                result.floats.push(self.totals.as_ref().map_or(sum, |it| sum / it[weight]));
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.numbers_mut().for_each(|number| *number = 0.0);
    }

    fn save(&self, state: &mut StateWriter) {
        self.numbers().for_each(|&number| state.float(number));
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        for number in self.numbers_mut() {
            *number = state.float()?;
        }
        Ok(())
    }
}
