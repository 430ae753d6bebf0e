//! Sums and means that round nothing before the end, and so have the same bits for any order of rows.

use alloc::{boxed::Box, vec, vec::Vec};

use super::{
    columns::{check_total, validate_weights},
    double_double::DoubleDouble,
    exact_sum::ExactSum,
    mean::Mean,
    signature::Signature,
    sum::Sum,
};
use crate::{
    Accumulator, DType, Description, Factory, Intrinsic, Level, Registry, Result, ResultKind, Size,
    StateReader, StateWriter, Tile, Unrounded,
};

pub(super) struct Exact {
    pub is_mean: bool,
}

impl Exact {
    /// The dtype and the width, and the plain factory if that is exact already.
    fn check(&self, intrinsic: &Intrinsic) -> Result<(DType, usize, Option<&'static dyn Factory>)> {
        let is_weighted = self.is_mean && intrinsic.inputs.len() > 1;
        let (dtype, width) = Signature { is_weighted, ..Signature::default() }.check(intrinsic)?;
        let plain: &dyn Factory = if self.is_mean { &Mean { is_weighted: false } } else { &Sum };
        Ok((dtype, width, Some(plain).filter(|_| !dtype.is_float() && !is_weighted)))
    }
}

impl Factory for Exact {
    fn describe(&self, intrinsic: &Intrinsic, rows: u64) -> Result<Description> {
        if let (.., Some(plain)) = self.check(intrinsic)? {
            return plain.describe(intrinsic, rows);
        }
        // Few columns ever need the long sum, but any may.
        let column = (size_of::<Total>() + size_of::<ExactSum>() + 24) as u64;
        let plain = Description::new(
            Size::new(size_of::<Totals>() as u64 + 2 * column, column),
            if self.is_mean { 50.0 } else { 20.0 },
        );
        Ok(Description { notices_non_finite: true, result: ResultKind::Rounded, ..plain })
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        let (dtype, width) = match self.check(intrinsic)? {
            (.., Some(plain)) => return plain.create(intrinsic, registry),
            (dtype, width, None) => (dtype, width),
        };
        let (ranges, sums) =
            (vec![NO_RANGE; if self.is_mean { width } else { 0 }], vec![Total::default(); width]);
        Ok(Box::new(Totals {
            level: registry.level(),
            dtype,
            is_mean: self.is_mean,
            weight: Total::default(),
            sums,
            ranges,
            row: vec![0.0; width],
        }))
    }
}

/// Two doubles, and a long sum of the terms that they could not take without rounding.
#[derive(Clone, Default)]
struct Total {
    high: f64,
    low: f64,
    /// The sum of the terms that are not finite.
    odd: f64,
    rest: Option<Box<ExactSum>>,
}

impl Total {
    #[inline(always)]
    fn add(&mut self, term: f64) {
        let high = DoubleDouble::sum(self.high, term);
        let low = DoubleDouble::sum(self.low, high.low);
        if low.low == 0.0 {
            (self.high, self.low) = (high.high, low.high)
        } else {
            self.add_to_rest(term)
        }
    }

    #[cold]
    fn add_to_rest(&mut self, term: f64) {
        if term.is_finite() { self.rest().add_float(term, 1) } else { self.odd += term }
    }

    fn rest(&mut self) -> &mut ExactSum {
        self.rest.get_or_insert_with(|| Box::new(ExactSum::ZERO))
    }

    /// Past 1e300 the error of a product is lost, but always in the same way.
    #[inline(always)]
    fn add_product(&mut self, value: f64, weight: f64) {
        let product = DoubleDouble::product(value, weight);
        self.add(product.high);
        if product.low != 0.0 && product.low.is_finite() {
            self.add(product.low);
        }
    }

    fn merge(&mut self, later: &Self) {
        [later.high, later.low, later.odd].into_iter().for_each(|term| self.add(term));
        later.rest.iter().for_each(|rest| self.rest().add_sum(rest));
    }

    /// The nearest f64, and the nearest to what is left.
    fn value(&self) -> DoubleDouble {
        let mut all = match &self.rest {
            _ if self.odd != 0.0 => {
                return if self.odd.is_nan() { f64::NAN } else { self.odd }.into();
            }
            None => return DoubleDouble::sum(self.high, self.low),
            Some(rest) => ExactSum::clone(rest),
        };
        [self.high, self.low].into_iter().for_each(|term| all.add_float(term, 1));
        let high = all.divided_by(1);
        all.add_float(if high.is_finite() { -high } else { 0.0 }, 1);
        DoubleDouble { high, low: all.divided_by(1) }
    }

    fn save(&self, state: &mut StateWriter) {
        [self.high, self.low, self.odd].into_iter().for_each(|term| state.float(term));
        state.count(self.rest.is_some().into());
        self.rest.iter().for_each(|rest| rest.save(state));
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        (0..3).try_for_each(|_| state.float().map(|term| self.add(term)))?;
        let mut rest = ExactSum::ZERO;
        if state.count()? == 0 {
            Ok(())
        } else {
            rest.load(state).map(|()| self.rest().add_sum(&rest))
        }
    }
}

const NO_RANGE: [f64; 2] = [f64::INFINITY, f64::NEG_INFINITY];

/// In the total order, in which -0 is less than 0.
#[inline(always)]
fn widen(range: &mut [f64; 2], [least, greatest]: [f64; 2]) {
    *range = [
        core::cmp::min_by(range[0], least, f64::total_cmp),
        core::cmp::max_by(range[1], greatest, f64::total_cmp),
    ];
}

struct Totals {
    level: Level,
    dtype: DType,
    is_mean: bool,
    weight: Total,
    sums: Vec<Total>,
    /// For a mean, so that identical rows give that row.
    ranges: Vec<[f64; 2]>,
    row: Vec<f64>,
}

impl Accumulator for Totals {
    fn validate(&self, inputs: &[Tile<'_>]) -> Result<()> {
        inputs.get(1).map_or(Ok(()), validate_weights)
    }

    fn fold(&mut self, inputs: &[Tile<'_>]) {
        let weights = (0..inputs[0].rows())
            .map(|row| (row, inputs.get(1).map_or(1.0, |weights| weights.float(row, 0))));
        for (row, weight) in weights.filter(|it| it.1 != 0.0) {
            self.weight.add(weight);
            if !self.dtype.is_float() {
                for (column, sum) in self.sums.iter_mut().enumerate() {
                    let DoubleDouble { high, low } =
                        DoubleDouble::from_integer(inputs[0].integer(row, column).unwrap_or(0));
                    [high, low].into_iter().for_each(|part| sum.add_product(part, weight));
                }
                continue;
            }
            inputs[0].part(row..row + 1, 0..self.row.len()).widen(self.level, &mut self.row);
            let terms = self.sums.iter_mut().zip(&self.row);
            if weight == 1.0 {
                terms.for_each(|(sum, &value)| sum.add(value))
            } else {
                terms.for_each(|(sum, &value)| sum.add_product(value, weight))
            }
            self.ranges
                .iter_mut()
                .zip(&self.row)
                .for_each(|(range, &value)| widen(range, [value; 2]));
        }
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        self.weight.merge(&later.weight);
        self.sums.iter_mut().zip(&later.sums).for_each(|(sum, more)| sum.merge(more));
        self.ranges.iter_mut().zip(&later.ranges).for_each(|(range, &other)| widen(range, other));
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        let (output, weight) = (&mut outputs[0], self.weight.value());
        output.reserve(self.sums.len(), !self.dtype.is_float());
        if self.is_mean {
            check_total(weight.high)?
        } else {
            output.odd_floats.reserve_exact(self.sums.len())
        }
        for (column, sum) in self.sums.iter().map(Total::value).enumerate() {
            match self.ranges.get(column) {
                None => output.push_nearest(sum.high, sum.low),
                Some(_) if !self.dtype.is_float() => sum.push_quotient(weight, output),
                Some(&[least, greatest]) if least.to_bits() == greatest.to_bits() => {
                    output.floats.push(least)
                }
                Some(_) => {
                    let rough = sum.high / weight.high;
                    let correction = (sum + weight * -rough).high / weight.high;
                    output.floats.push(if correction.is_finite() {
                        rough + correction
                    } else {
                        rough
                    });
                }
            }
        }
        output.suspect = !output.floats.iter().all(|value| value.is_finite());
        Ok(())
    }

    fn reset(&mut self) {
        self.weight = Total::default();
        self.sums.fill(Total::default());
        self.ranges.fill(NO_RANGE);
    }

    fn save(&self, state: &mut StateWriter) {
        [&self.weight].into_iter().chain(&self.sums).for_each(|total| total.save(state));
        self.ranges.as_flattened().iter().for_each(|&end| state.float(end));
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        [&mut self.weight]
            .into_iter()
            .chain(&mut self.sums)
            .try_for_each(|total| total.load(state))?;
        self.ranges
            .as_flattened_mut()
            .iter_mut()
            .try_for_each(|end| state.float().map(|saved| *end = saved))
    }
}
