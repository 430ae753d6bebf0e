//! Sorts the rows of a tile by their groups.

use aggplan_aggregators::Tile;
use aggplan_planner::Number;

use crate::{DType, Result, error::invalid};

#[derive(Default)]
pub(super) struct Sorter {
    /// The group of each row.
    pub labels: Vec<u32>,
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl Sorter {
    pub fn take_labels(&mut self, labels: &Tile<'_>, groups: usize) -> Result<()> {
        let group = |label: f64| match label as i32 {
            group if (group as usize) < groups && f64::from(group) == label => group as u32,
            _ => u32::MAX,
        };
        self.labels.clear();
        match labels.reshaped(1, labels.rows()).map(|flat| (flat.dtype(), flat)) {
            Some((DType::F64, flat)) => {
                self.labels.extend(flat.row::<f64>(0).iter().map(|&label| group(label)))
            }
            Some((DType::I64, flat)) => {
                self.labels.extend(flat.row::<i64>(0).iter().map(|&label| group(label as f64)))
            }
            _ => self.labels.extend((0..labels.rows()).map(|row| group(labels.float(row, 0)))),
        }
        let Some(row) = self.labels.iter().position(|&group| group == u32::MAX) else {
            return Ok(());
        };
        Err(invalid!(
            "`by` must give whole numbers from 0 to {}, not {}",
            groups - 1,
            Number::from(labels.float(row, 0))
        ))
    }

    /// Each group that has rows, with its rows in order.
    pub fn sorted(&mut self, groups: usize) -> impl Iterator<Item = (usize, &[u32])> {
        let Self { labels, starts, rows } = self;
        rows.clear();
        rows.extend(0..labels.len() as u32);
        if groups > labels.len() {
            rows.sort_unstable_by_key(|&row| (labels[row as usize], row));
        } else {
            starts.clear();
            starts.resize(groups + 1, 0);
            labels.iter().for_each(|&group| starts[group as usize + 1] += 1);
            (1..groups).for_each(|group| starts[group] += starts[group - 1]);
            for (row, &group) in (0..).zip(&*labels) {
                rows[starts[group as usize] as usize] = row;
                starts[group as usize] += 1;
            }
        }
        let labels = &*labels;
        let of = move |row: u32| labels[row as usize] as usize;
        rows.chunk_by(move |&one, &next| of(one) == of(next)).map(move |rows| (of(rows[0]), rows))
    }
}
