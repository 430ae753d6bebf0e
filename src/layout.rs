//! The columns of a job: its tensors, sorted into bands.
//!
//! A band is all the tensors that have the same dtype in every input. It is swept as one long row,
//! so a model of 300 tensors plans and runs like one tensor. The order depends on names and dtypes
//! alone, never on how a file stores them.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use aggplan_planner::{Domain, Extent, Node};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{DType, Diagnostic};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub segments: Vec<Segment>,
    pub bands: Vec<Band>,
    /// Whether each row is a thing of its own, whose dtypes the results keep.
    pub is_checkpoint: bool,
    #[serde(skip)]
    pub metadata: Arc<BTreeMap<String, String>>,
    /// The names of a table's columns, if it has any.
    #[serde(skip)]
    pub columns: Arc<[String]>,
}

/// One tensor of a row.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub name: String,
    pub shape: Vec<usize>,
    pub len: u64,
    pub band: usize,
    /// Its first column within its band.
    pub start: u64,
    /// Its place in the first input.
    pub position: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Band {
    pub segments: Range<usize>,
    pub width: u64,
    /// Its first column among all.
    pub start: u64,
    pub domain: Domain,
}

/// The part of a segment that some columns of its band cover.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Piece {
    pub segment: usize,
    /// Where it starts within the segment.
    pub start: u64,
    pub len: usize,
    /// Where it starts among those columns.
    pub column: usize,
}

/// A tensor before it has its place in a band.
pub(crate) struct Unsorted {
    pub name: String,
    pub shape: Vec<usize>,
    pub class: BandClass,
}

/// What the tensors of one band have in common. Bands are in the order of their classes.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BandClass {
    pub is_carried: bool,
    /// The dtype in each input.
    pub dtypes: Vec<DType>,
}

impl Layout {
    pub(crate) fn new(
        tensors: &[Unsorted],
        is_checkpoint: bool,
        metadata: Arc<BTreeMap<String, String>>,
    ) -> Self {
        let mut segments = Vec::new();
        let mut bands = Vec::<Band>::new();
        let sorted =
            tensors.iter().enumerate().sorted_by_key(|(_, tensor)| (&tensor.class, &tensor.name));
        for (class, members) in &sorted.chunk_by(|(_, tensor)| &tensor.class) {
            let first = segments.len();
            let mut width = 0u64;
            for (position, Unsorted { name, shape, .. }) in members {
                let len = shape.iter().product::<usize>() as u64;
                segments.push(Segment {
                    name: name.clone(),
                    shape: shape.clone(),
                    len,
                    band: bands.len(),
                    start: width,
                    position,
                });
                width = width.saturating_add(len);
            }
            let start = bands.last().map_or(0, |band| band.start.saturating_add(band.width));
            let domain = if class.is_carried { Domain::Carried } else { Domain::Computed };
            bands.push(Band { segments: first..segments.len(), width, start, domain });
        }
        Self { segments, bands, is_checkpoint, metadata, columns: Arc::default() }
    }

    /// These tensors, and after them those of another layout in bands of their own.
    pub(crate) fn followed_by(&self, more: &Self) -> Self {
        let mut all = self.clone();
        let segments = self.segments.len();
        let bands = self.bands.len();
        all.segments.extend(more.segments.iter().map(|it| Segment {
            band: bands + it.band,
            position: segments + it.position,
            ..it.clone()
        }));
        all.bands.extend(more.bands.iter().map(|it| Band {
            segments: segments + it.segments.start..segments + it.segments.end,
            ..it.clone()
        }));
        all
    }

    /// The same tensors in the same order, of which some are replaced by so many values. Those have no
    /// shape, since their places mean nothing to people.
    pub fn with_lengths(&self, length_of: impl Fn(usize) -> Option<u64>) -> Self {
        let mut layout = self.clone();
        let mut start = 0;
        for band in &mut layout.bands {
            band.start = start;
            band.width = 0;
            for at in band.segments.clone() {
                let segment = &mut layout.segments[at];
                if let Some(len) = length_of(at) {
                    segment.shape.clear();
                    segment.len = len;
                }
                segment.start = band.width;
                band.width += segment.len;
            }
            start += band.width;
        }
        layout
    }

    /// The one tensor of a value that has no axis of columns.
    pub fn single(shape: &[usize]) -> Self {
        let column =
            Unsorted { name: String::new(), shape: shape.into(), class: BandClass::default() };
        Self::new(&[column], false, Arc::default())
    }

    /// The computed tensors in their order, each as one number.
    pub fn of_one_number_each(&self) -> Self {
        let one_number = |(start, tensor): (u64, &Segment)| Segment {
            shape: Vec::new(),
            len: 1,
            band: 0,
            start,
            ..tensor.clone()
        };
        let segments = (0..).zip(self.tensors(Domain::Computed)).map(one_number).collect_vec();
        let band = Band {
            segments: 0..segments.len(),
            width: segments.len() as u64,
            start: 0,
            domain: Domain::Computed,
        };
        Self {
            segments,
            bands: vec![band],
            is_checkpoint: false,
            metadata: Arc::default(),
            columns: Arc::default(),
        }
    }

    /// The bands that a sweep of a domain goes through.
    pub fn swept(&self, domain: Domain) -> Vec<usize> {
        self.bands.iter().positions(|band| band.domain == domain && band.width > 0).collect()
    }

    /// The bands that a node has values in. One without columns has one.
    pub fn bands_of(&self, node: &Node) -> Vec<usize> {
        if node.kind.has_columns() { self.swept(node.domain) } else { vec![0] }
    }

    /// The tensors of a domain, in the order of the columns.
    pub fn tensors(&self, domain: Domain) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(move |segment| self.bands[segment.band].domain == domain)
    }

    /// The size of a stack of so many rows.
    pub fn extent(&self, domain: Domain, rows: u64) -> Extent {
        Extent {
            rows,
            bands: self.swept(domain).into_iter().map(|band| self.bands[band].width).collect(),
            tensors: self.tensors(domain).map(|tensor| tensor.len).collect(),
        }
    }

    pub fn pieces(
        &self,
        band: usize,
        columns: Range<u64>,
    ) -> impl Iterator<Item = Piece> + Clone + '_ {
        let all = self.bands[band].segments.clone();
        let skipped =
            self.segments[all.clone()].partition_point(|it| it.start + it.len <= columns.start);
        let Range { start: from, end: to } = columns;
        let overlapping = (all.start + skipped..all.end)
            .take_while(move |&segment| self.segments[segment].start < to);
        overlapping.filter(|&segment| self.segments[segment].len > 0).map(move |segment| {
            let Segment { start, len, .. } = self.segments[segment];
            let first = start.max(from);
            let end = (start + len).min(to);
            Piece {
                segment,
                start: first - start,
                len: (end - first) as usize,
                column: (first - from) as usize,
            }
        })
    }

    /// A column as people know it, such as ` in tensor "bias" at [3]`.
    pub fn place(&self, band: usize, column: u64) -> Diagnostic {
        if let Some(name) = self.columns.get(column as usize) {
            return Diagnostic::from(format!(" in column {name:?}")).with_column(name);
        }
        let Some(piece) = self.pieces(band, column..column + 1).next() else {
            return Diagnostic::default();
        };
        let Segment { name, shape, .. } = &self.segments[piece.segment];
        let mut index = vec![0; shape.len()];
        let mut rest = piece.start as usize;
        for (coordinate, &length) in index.iter_mut().zip(shape).rev() {
            *coordinate = rest % length;
            rest /= length;
        }
        let mut place = String::new();
        if !name.is_empty() {
            place += &format!(" in tensor {name:?}");
        }
        if !index.is_empty() {
            place += &format!(" at {index:?}");
        }
        Diagnostic::from(place).with_tensor(name)
    }

    /// About what it holds on the heap.
    pub fn heap_bytes(&self) -> u64 {
        self.segments.iter().map(|it| (128 + it.name.len() + 8 * it.shape.len()) as u64).sum()
    }
}
