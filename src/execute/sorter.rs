//! Sorts the rows of a tile by their groups.

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::Number;

use crate::{DType, Result, error::invalid};

#[derive(Default)]
pub(super) struct Sorter {
    /// The group of each row, counted from the first that is held. Any other is past the last.
    pub labels: Vec<u32>,
    /// For an accumulator that holds all groups.
    pub widened: Buffer,
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl Sorter {
    pub fn take_one_group(&mut self, rows: usize) {
        self.labels.clear();
        self.labels.resize(rows, 0);
    }

    pub fn take_labels(&mut self, labels: &Tile<'_>, first: u64, groups: u64) -> Result<()> {
        let group = |label: f64| match label as i32 {
            group if (group as u64) < groups && f64::from(group) == label => group as u32,
            _ => u32::MAX,
        };
        self.labels.clear();
        let flat = labels.reshaped(1, labels.rows());
        let (last, first) = (groups as u32 - 1, first as u32);
        match flat.map(|flat| (flat.dtype(), flat)) {
            // With the sign bit clear in each and in each distance from the last, all are groups.
            Some((DType::I32, flat)) => {
                let own = flat.row::<u32>(0);
                self.labels.extend(own.iter().map(|label| label.wrapping_sub(first)));
                if own.iter().fold(0, |signs, &it| signs | it | last.wrapping_sub(it)) >> 31 == 0 {
                    return Ok(());
                }
            }
            Some((DType::I64, flat)) => {
                let (own, last) = (flat.row::<u64>(0), u64::from(last));
                self.labels.extend(own.iter().map(|&label| (label as u32).wrapping_sub(first)));
                if own.iter().fold(0, |signs, &it| signs | it | last.wrapping_sub(it)) >> 63 == 0 {
                    return Ok(());
                }
            }
            _ => {}
        }
        self.labels.clear();
        match flat.filter(|flat| flat.dtype() == DType::F64) {
            Some(flat) => self.labels.extend(flat.row::<f64>(0).iter().map(|&label| group(label))),
            None => self.labels.extend((0..labels.rows()).map(|row| group(labels.float(row, 0)))),
        }
        if !self.labels.contains(&u32::MAX) {
            self.labels.iter_mut().for_each(|group| *group = group.wrapping_sub(first));
            return Ok(());
        }
        let row = self.labels.iter().position(|&group| group == u32::MAX).unwrap_or(0);
        Err(invalid!(
            "`by` must give whole numbers from 0 to {}, not {}",
            groups - 1,
            Number::from(labels.float(row, 0))
        ))
    }

    /// Each group that has rows, with its rows in order.
    pub fn sorted(&mut self, groups: usize) -> impl Iterator<Item = (usize, &[u32])> {
        let Self { labels, starts, rows, .. } = self;
        let held = (0..).zip(&*labels).filter(|it: &(u32, &u32)| (*it.1 as usize) < groups);
        rows.clear();
        rows.extend(held.clone().map(|it| it.0));
        if groups > labels.len() {
            rows.sort_unstable_by_key(|&row| (labels[row as usize], row));
        } else {
            starts.clear();
            starts.resize(groups + 1, 0);
            held.clone().for_each(|(_, &group)| starts[group as usize + 1] += 1);
            (1..groups).for_each(|group| starts[group] += starts[group - 1]);
            for (row, &group) in held {
                rows[starts[group as usize] as usize] = row;
                starts[group as usize] += 1;
            }
        }
        let labels = &*labels;
        let of = move |row: u32| labels[row as usize] as usize;
        rows.chunk_by(move |&one, &next| of(one) == of(next)).map(move |rows| (of(rows[0]), rows))
    }
}
