//! Turns the values of `by` into the numbers of the groups that an accumulator holds.

use aggplan_aggregators::Tile;
use aggplan_planner::Number;

use crate::{DType, Result, error::invalid};

#[derive(Default)]
pub(in crate::execute) struct Labels(Vec<u32>);

impl Labels {
    /// The group of each row of a column, counted from `first`. An earlier group wraps around, and so
    /// lies past the last. `groups` is the number of them all.
    pub fn read(&mut self, labels: &Tile<'_>, first: u64, groups: u64) -> Result<&[u32]> {
        let first = first as u32;
        let last = groups as u32 - 1;
        let flat = labels.reshaped(1, labels.rows());
        if !flat.is_some_and(|flat| self.read_integers(&flat, first, last)) {
            self.read_floats(labels, first, last)?;
        }
        Ok(&self.0)
    }

    /// The quick way for the commonest dtypes. Returns whether it applies, and all labels are groups.
    fn read_integers(&mut self, labels: &Tile<'_>, first: u32, last: u32) -> bool {
        self.0.clear();
        // With the sign bit clear in each and in each distance from the last, all are groups.
        match labels.dtype() {
            DType::I32 => {
                let labels = labels.row::<u32>(0);
                self.0.extend(labels.iter().map(|label| label.wrapping_sub(first)));
                labels.iter().fold(0, |signs, &it| signs | it | last.wrapping_sub(it)) >> 31 == 0
            }
            DType::I64 => {
                let labels = labels.row::<u64>(0);
                let last = u64::from(last);
                self.0.extend(labels.iter().map(|&label| (label as u32).wrapping_sub(first)));
                labels.iter().fold(0, |signs, &it| signs | it | last.wrapping_sub(it)) >> 63 == 0
            }
            _ => false,
        }
    }

    fn read_floats(&mut self, labels: &Tile<'_>, first: u32, last: u32) -> Result<()> {
        self.0.clear();
        // Without a branch for each label, the loops are vectorized.
        let group = |label: f64| match label as i32 {
            group if f64::from(group) == label => group as u32,
            _ => u32::MAX,
        };
        match labels.reshaped(1, labels.rows()) {
            Some(flat) if flat.dtype() == DType::F64 => {
                self.0.extend(flat.row::<f64>(0).iter().map(|&it| group(it)))
            }
            _ => self.0.extend((0..labels.rows()).map(|row| group(labels.float(row, 0)))),
        }
        if self.0.iter().fold(0, |most, &group| most.max(group)) > last {
            let row = self.0.iter().position(|&group| group > last).unwrap_or(0);
            let label = Number::from(labels.float(row, 0));
            return Err(invalid!("`by` must give whole numbers from 0 to {last}, not {label}"));
        }
        for group in &mut self.0 {
            *group = group.wrapping_sub(first);
        }
        Ok(())
    }
}
