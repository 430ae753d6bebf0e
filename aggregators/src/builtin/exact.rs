//! Sums and means that round nothing before the end, and so have the same bits for any order of rows.

use alloc::{boxed::Box, vec, vec::Vec};

use super::{
    double_double::DoubleDouble,
    exact_sum::ExactSum,
    mean::Mean,
    signature::{RowType, Signature},
    sum::Sum,
    weights::{check_total, validate_weights},
};
use crate::{
    Accumulator, DType, Description, Factory, GroupedAccumulator, Grouping, Intrinsic, Level,
    Registry, Result, ResultKind, Size, StateReader, StateWriter, Tile, Unrounded, error::invalid,
};

pub(super) struct Exact {
    pub is_mean: bool,
}

impl Exact {
    fn is_weighted(&self, intrinsic: &Intrinsic) -> bool {
        self.is_mean && intrinsic.inputs.len() > 1
    }

    fn check(&self, intrinsic: &Intrinsic) -> Result<RowType> {
        Signature { is_weighted: self.is_weighted(intrinsic), ..Signature::default() }
            .check(intrinsic)
    }

    /// The plain factory, if that is exact already, as it is for integers without weights.
    fn plain(&self, intrinsic: &Intrinsic, dtype: DType) -> Option<&'static dyn Factory> {
        if dtype.is_float() || self.is_weighted(intrinsic) {
            None
        } else if self.is_mean {
            Some(&Mean { is_weighted: false })
        } else {
            Some(&Sum)
        }
    }
}

impl Factory for Exact {
    fn describe(&self, intrinsic: &Intrinsic, rows: u64) -> Result<Description> {
        let dtype = self.check(intrinsic)?.dtype;
        if let Some(plain) = self.plain(intrinsic, dtype) {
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

    fn create_grouped(
        &self,
        intrinsic: &Intrinsic,
        grouping: Grouping,
        registry: &Registry,
    ) -> Result<Box<dyn GroupedAccumulator>> {
        let plain = self.plain(intrinsic, self.check(intrinsic)?.dtype);
        let plain = plain.ok_or_else(|| invalid!("`{}` has no grouped form", intrinsic.uri))?;
        plain.create_grouped(intrinsic, grouping, registry)
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        let RowType { dtype, width } = self.check(intrinsic)?;
        if let Some(plain) = self.plain(intrinsic, dtype) {
            return plain.create(intrinsic, registry);
        }
        let ranges = vec![NO_RANGE; if self.is_mean { width } else { 0 }];
        let sums = vec![Total::default(); width];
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
    non_finite: f64,
    rest: Option<Box<ExactSum>>,
}

impl Total {
    #[inline(always)]
    fn add(&mut self, term: f64) {
        let high = DoubleDouble::sum(self.high, term);
        let low = DoubleDouble::sum(self.low, high.low);
        if low.low == 0.0 {
            self.high = high.high;
            self.low = low.high;
        } else {
            self.add_to_rest(term);
        }
    }

    #[cold]
    fn add_to_rest(&mut self, term: f64) {
        if term.is_finite() { self.rest().add_float(term, 1) } else { self.non_finite += term }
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
        self.add(later.high);
        self.add(later.low);
        self.add(later.non_finite);
        if let Some(rest) = &later.rest {
            self.rest().add_sum(rest);
        }
    }

    /// The nearest f64, and the nearest to what is left.
    fn value(&self) -> DoubleDouble {
        if self.non_finite.is_nan() {
            // Every NaN gives the same bits.
            return f64::NAN.into();
        }
        if self.non_finite != 0.0 {
            return self.non_finite.into();
        }
        let Some(rest) = &self.rest else { return DoubleDouble::sum(self.high, self.low) };
        let mut all = ExactSum::clone(rest);
        all.add_float(self.high, 1);
        all.add_float(self.low, 1);
        let high = all.divided_by(1);
        all.add_float(if high.is_finite() { -high } else { 0.0 }, 1);
        DoubleDouble { high, low: all.divided_by(1) }
    }

    fn save(&self, state: &mut StateWriter) {
        state.float(self.high);
        state.float(self.low);
        state.float(self.non_finite);
        state.count(self.rest.is_some().into());
        if let Some(rest) = &self.rest {
            rest.save(state);
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        for _ in 0..3 {
            self.add(state.float()?);
        }
        let has_rest = state.count()? != 0;
        if has_rest {
            let mut rest = ExactSum::ZERO;
            rest.load(state)?;
            self.rest().add_sum(&rest);
        }
        Ok(())
    }
}

const NO_RANGE: [f64; 2] = [f64::INFINITY, f64::NEG_INFINITY];

/// Makes a range hold another, in the total order, in which -0 is less than 0.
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

impl Totals {
    fn add_integers(&mut self, values: &Tile<'_>, row: usize, weight: f64) {
        for (column, sum) in self.sums.iter_mut().enumerate() {
            let value = DoubleDouble::from_integer(values.integer(row, column).unwrap_or(0));
            sum.add_product(value.high, weight);
            sum.add_product(value.low, weight);
        }
    }

    fn add_floats(&mut self, values: &Tile<'_>, row: usize, weight: f64) {
        values.part(row..row + 1, 0..self.row.len()).widen(self.level, &mut self.row);
        let terms = self.sums.iter_mut().zip(&self.row);
        if weight == 1.0 {
            for (sum, &value) in terms {
                sum.add(value);
            }
        } else {
            for (sum, &value) in terms {
                sum.add_product(value, weight);
            }
        }
        for (range, &value) in self.ranges.iter_mut().zip(&self.row) {
            widen(range, [value; 2]);
        }
    }
}

/// `sum / weight` in f64, corrected once by what remains.
fn quotient(sum: DoubleDouble, weight: DoubleDouble) -> f64 {
    let rough = sum.high / weight.high;
    let correction = (sum + weight * -rough).high / weight.high;
    if correction.is_finite() { rough + correction } else { rough }
}

impl Accumulator for Totals {
    fn validate(&self, inputs: &[Tile<'_>]) -> Result<()> {
        match inputs.get(1) {
            Some(weights) => validate_weights(weights),
            None => Ok(()),
        }
    }

    fn fold(&mut self, inputs: &[Tile<'_>]) {
        for row in 0..inputs[0].rows() {
            let weight = inputs.get(1).map_or(1.0, |weights| weights.float(row, 0));
            if weight == 0.0 {
                continue;
            }
            self.weight.add(weight);
            if self.dtype.is_float() {
                self.add_floats(&inputs[0], row, weight);
            } else {
                self.add_integers(&inputs[0], row, weight);
            }
        }
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        self.weight.merge(&later.weight);
        for (sum, more) in self.sums.iter_mut().zip(&later.sums) {
            sum.merge(more);
        }
        for (range, &other) in self.ranges.iter_mut().zip(&later.ranges) {
            widen(range, other);
        }
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        let output = &mut outputs[0];
        let weight = self.weight.value();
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
                Some(_) => output.floats.push(quotient(sum, weight)),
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
        self.weight.save(state);
        for sum in &self.sums {
            sum.save(state);
        }
        for &end in self.ranges.as_flattened() {
            state.float(end);
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        self.weight.load(state)?;
        for sum in &mut self.sums {
            sum.load(state)?;
        }
        for end in self.ranges.as_flattened_mut() {
            *end = state.float()?;
        }
        Ok(())
    }
}
