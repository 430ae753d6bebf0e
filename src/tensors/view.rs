//! A source seen as rows and columns of a job's layout.

use std::{collections::HashMap, ops::Range, sync::Arc};

use aggplan_aggregators::internal::SparseRows;
use aggplan_planner::{
    Access, Bytes, Count, Factored, InputStatistics, Location, Order, Seconds,
    geometry::CONVERSION_BYTES,
};
use itertools::Itertools;

use super::{
    Backing, Entry, Part, Selection, Store, strided::scattered_reads, transpose::has_short_columns,
};
use crate::{
    DType, Diagnostic,
    layout::{Band, Layout},
    storage::SparseSpool,
};

#[derive(Clone)]
pub(crate) struct View<'j> {
    pub parts: Arc<[Part<'j>]>,
    /// The first row of each part, and then the number of rows.
    pub starts: Vec<u64>,
    /// Whether a part's first axis is rows. If not, a part is one row.
    pub has_many_rows: bool,
    pub layout: Arc<Layout>,
    /// For each part, the entry of each of the layout's segments.
    pub positions: Vec<Arc<[usize]>>,
    /// For each part, the files of those before it, and then all files.
    pub first_files: Vec<usize>,
    /// The dtype in which each band is read.
    pub dtypes: Vec<DType>,
}

/// For each segment of a layout, the place of its entry.
fn positions_in(entries: &[Entry], layout: &Layout) -> Arc<[usize]> {
    let by_name: HashMap<_, _> = entries.iter().map(|entry| &entry.name).zip(0..).collect();
    // A lone array stands for a lone tensor of any name.
    layout.segments.iter().map(|segment| by_name.get(&segment.name).copied().unwrap_or(0)).collect()
}

impl<'j> View<'j> {
    /// Every part must have the layout's tensors.
    pub fn new(
        parts: Arc<[Part<'j>]>,
        has_many_rows: bool,
        layout: Arc<Layout>,
        dtypes: Vec<DType>,
    ) -> Self {
        // Parts that share their entries share their positions too.
        let mut known = HashMap::new();
        let mut positions = Vec::with_capacity(parts.len());
        let mut starts = Vec::with_capacity(parts.len() + 1);
        let mut first_files = Vec::with_capacity(parts.len() + 1);
        let mut rows = 0u64;
        let mut files = 0;
        for part in parts.iter() {
            let own = known
                .entry(Arc::as_ptr(&part.entries))
                .or_insert_with(|| positions_in(&part.entries, &layout));
            positions.push(Arc::clone(own));
            starts.push(rows);
            first_files.push(files);
            let own_rows =
                if has_many_rows { part.entries[0].shape[0] as u64 } else { part.copies() };
            rows = rows.saturating_add(own_rows);
            files += part.file_count();
        }
        starts.push(rows);
        first_files.push(files);
        Self { starts, first_files, parts, has_many_rows, layout, positions, dtypes }
    }

    /// The same view of other parts, which must have the same entries and no files.
    pub fn of_parts<'p>(&self, parts: Arc<[Part<'p>]>) -> View<'p> {
        View {
            parts,
            starts: self.starts.clone(),
            has_many_rows: self.has_many_rows,
            layout: self.layout.clone(),
            positions: self.positions.clone(),
            first_files: self.first_files.clone(),
            dtypes: self.dtypes.clone(),
        }
    }

    pub fn rows(&self) -> u64 {
        self.starts[self.parts.len()]
    }

    pub fn entry(&self, part: usize, segment: usize) -> &Entry {
        &self.parts[part].entries[self.positions[part][segment]]
    }

    fn part_of(&self, row: u64) -> usize {
        self.starts[..self.parts.len()].partition_point(|&start| start <= row) - 1
    }

    /// Each part that holds some of these selected rows, with their numbers within it.
    pub fn stretches(
        &self,
        selection: &Selection,
        rows: Range<u64>,
    ) -> impl Iterator<Item = (usize, Range<u64>)> {
        selection.stretches(rows).flat_map(move |rows| {
            let parts = self.part_of(rows.start)..=self.part_of(rows.end - 1);
            let within = move |part: usize| {
                let start = self.starts[part];
                let end = self.starts[part + 1];
                (part, rows.start.max(start) - start..rows.end.min(end) - start)
            };
            parts.map(within).filter(|(_, rows)| !rows.is_empty())
        })
    }

    /// A row by its file.
    pub fn row_name(&self, row: u64) -> String {
        let part = self.part_of(row);
        let name = &self.parts[part].name;
        if self.has_many_rows {
            format!("{name} row {}", row - self.starts[part])
        } else {
            name.clone()
        }
    }

    /// Notes in a message that it is about a row.
    pub fn about_row(&self, row: u64, message: Diagnostic) -> Diagnostic {
        if self.has_many_rows {
            return message.with_row(row);
        }
        self.parts[self.part_of(row)].about_row(row, message)
    }

    pub fn is_described(&self) -> bool {
        matches!(self.parts[0].backing, Backing::Described { .. })
    }

    pub fn sparse(&self) -> Option<&SparseSpool> {
        if let Backing::Sparse(stored) = &self.parts[0].backing { Some(stored) } else { None }
    }

    /// About how many bytes a scan of it takes from files.
    pub fn file_bytes(&self) -> u64 {
        let bands = self.layout.bands.iter().zip(&self.dtypes);
        let row_bytes = bands.map(|(band, dtype)| band.width.saturating_mul(dtype.size() as u64));
        match self.parts[0].sparse_size() {
            _ if self.parts.iter().all(|part| part.location() != Location::Disk) => 0,
            Some(size) => size.entries.saturating_mul(SparseRows::VALUE_BYTES as u64),
            None if self.scratch_bytes() > 0 => {
                let entries =
                    self.distinct_parts().flat_map(|part| self.parts[part].entries.iter());
                entries.map(Entry::bytes).fold(0, u64::saturating_add)
            }
            None => row_bytes.fold(0, u64::saturating_add).saturating_mul(self.rows()),
        }
    }

    /// What each thread that reads it allocates, to make tensors of low rank.
    pub fn scratch_bytes(&self) -> u64 {
        let entries = self.distinct_parts().flat_map(|part| self.parts[part].entries.iter());
        entries
            .filter_map(|entry| Some(entry.low_rank.as_ref()?.scratch_bytes()))
            .max()
            .unwrap_or(0)
    }

    pub fn file_count(&self) -> usize {
        self.first_files[self.parts.len()]
    }

    /// One part for each different table of entries.
    fn distinct_parts(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.parts.len()).unique_by(|&part| Arc::as_ptr(&self.parts[part].entries))
    }

    /// About what the headers take.
    pub fn heap_bytes(&self) -> u64 {
        let entries = self.distinct_parts().flat_map(|part| self.parts[part].entries.iter());
        let entries = entries.map(|entry| {
            // One of low rank holds three more.
            let copies = if entry.low_rank.is_some() { 5 } else { 1 };
            copies * (128 + entry.name.len() + 8 * entry.shape.len()) as u64
        });
        entries.chain(self.parts.iter().map(Part::heap_bytes)).fold(0, u64::saturating_add)
    }

    /// The places in a band where a part's values do not go on in the next byte.
    fn breaks(&self, part: usize, band: &Band) -> u64 {
        let segments =
            band.segments.clone().filter(|&segment| self.layout.segments[segment].len > 0);
        let is_described = self.parts[part].stores().is_empty();
        let is_on_disk = self.parts[part].location() == Location::Disk;
        let is_adjacent =
            |(left, right): &(&Entry, &Entry)| is_on_disk && (is_described || right.follows(left));
        let pairs = segments.map(|segment| self.entry(part, segment)).tuple_windows();
        pairs.filter(|pair| !is_adjacent(pair)).count() as u64
    }

    /// The entries of a band, in one part for each different table.
    fn band_entries(&self, band: usize) -> impl Iterator<Item = &Entry> {
        let segments = self.layout.bands[band].segments.clone();
        self.distinct_parts()
            .cartesian_product(segments)
            .map(|(part, segment)| self.entry(part, segment))
    }

    /// The dtype that a result has for a band. It is narrower than the one that f8 is read in.
    pub fn result_dtype(&self, band: usize) -> DType {
        let read = self.dtypes[band];
        if self.band_entries(band).all(|entry| entry.stands_for.is_none()) {
            return read;
        }
        let dtypes = self.band_entries(band).map(Entry::result_dtype);
        dtypes.reduce(|one, other| one.widest(other).unwrap_or(read)).unwrap_or(read)
    }

    /// How the values of these bands follow each other in storage.
    fn order(&self, bands: &[usize]) -> Order {
        if let Some(size) = self.parts[0].sparse_size() {
            return Order::SparseRows(size.longest);
        }
        let segments = bands.iter().flat_map(|&band| self.layout.bands[band].segments.clone());
        let places = self.distinct_parts().cartesian_product(segments);
        let mut entries = places.map(|(part, segment)| self.entry(part, segment));
        if let Some(reads) = entries.clone().filter_map(scattered_reads).max() {
            return Order::TransposedRows(reads);
        }
        match entries.find(|entry| entry.encoding.is_column_major()) {
            Some(_) if self.has_many_rows => Order::Columns,
            Some(entry) if has_short_columns(entry) => {
                Order::TransposedRows(entry.bytes().div_ceil(CONVERSION_BYTES as u64))
            }
            Some(entry) => Order::TransposedRows(entry.len() / entry.shape[0].max(1) as u64),
            None if self.has_many_rows => Order::AdjacentRows,
            None => Order::SeparateRows,
        }
    }

    /// What it takes to make the values of these bands, if any is of low rank.
    fn factored(&self, bands: &[usize]) -> Option<Factored> {
        let entries =
            || bands.iter().flat_map(|&band| self.band_entries(band).map(move |it| (band, it)));
        entries().find(|(_, entry)| entry.low_rank.is_some())?;
        let mut values = 0.0;
        let mut dense_bytes = 0.0;
        let mut sums = Factored { rank: 0.0, right_values: 0.0, stored_share: 0.0 };
        for (band, entry) in entries() {
            let len = entry.len() as f64;
            values += len;
            dense_bytes += len * self.dtypes[band].size() as f64;
            sums.stored_share += entry.bytes() as f64;
            if let Some(product) = entry.low_rank.as_ref().and_then(|it| it.product.as_ref()) {
                sums.rank += len * product.right.rank as f64;
                sums.right_values += len * product.right.entry.len() as f64;
            }
        }
        Some(Factored {
            rank: sums.rank / values,
            right_values: sums.right_values / values,
            stored_share: sums.stored_share / dense_bytes,
        })
    }

    /// Where it is, as explain says that.
    fn place(&self, location: Location) -> String {
        if location != Location::Disk {
            return "memory".into();
        }
        if matches!(self.parts[0].stores(), [Store::Spool(..) | Store::Awaited(_), ..]) {
            return "a temporary file".into();
        }
        let copies: u64 = self.parts.iter().map(Part::copies).sum();
        let files = Count(copies.max(self.file_count() as u64)).of("file");
        match self.access() {
            Some(Access { latency, bandwidth }) => {
                format!("{files}, {} away at {}/s", Seconds(latency), Bytes(bandwidth as u64))
            }
            None => files,
        }
    }

    /// That of its slowest part.
    fn access(&self) -> Option<Access> {
        self.parts.iter().filter_map(Part::access).reduce(|one, other| Access {
            latency: one.latency.max(other.latency),
            bandwidth: one.bandwidth.min(other.bandwidth),
        })
    }

    /// One row of these bands, such as `1,000 f32 in 3 tensors`. Pinned plans store this text.
    pub fn words_for_row(&self, bands: &[usize]) -> String {
        let columns = bands.iter().map(|&band| self.layout.bands[band].width).sum();
        let tensors = bands.iter().map(|&band| self.layout.bands[band].segments.len() as u64).sum();
        let dtypes = bands.iter().map(|&band| self.dtypes[band]).unique().join(" and ");
        match tensors {
            1 => format!("{} {dtypes}", Count(columns)),
            _ => format!("{} {dtypes} in {}", Count(columns), Count(tensors).of("tensor")),
        }
    }

    /// How many values it stores, if it is sparse.
    pub fn words_for_entries(&self) -> Option<String> {
        let size = self.parts[0].sparse_size()?;
        Some(format!("sparse with {}", Count(size.entries).of("value")))
    }

    /// What the planner must know of these bands, of which `rows` rows are read.
    pub fn statistics(&self, bands: &[usize], rows: u64, reopened: f64) -> InputStatistics {
        let mut columns = 0;
        let mut row_bytes = 0;
        let mut is_converted = false;
        for &band in bands {
            let width = self.layout.bands[band].width;
            columns += width;
            row_bytes += width * self.dtypes[band].size() as u64;
            is_converted |= self.band_entries(band).any(|entry| !entry.is_plain(self.dtypes[band]));
        }
        let row = self.words_for_row(bands);
        let location = self.parts.iter().map(Part::location).max().unwrap_or(Location::Memory);
        let sparse = self.parts[0].sparse_size();
        let factored = self.factored(bands);
        let bytes = rows.saturating_mul(row_bytes);
        let size = self.words_for_entries().unwrap_or_else(|| match factored {
            Some(Factored { stored_share, .. }) => {
                let stored = Bytes((bytes as f64 * stored_share).round() as u64);
                format!("of low rank, {stored} in {}", self.place(location))
            }
            None => format!("{} in {}", Bytes(bytes), self.place(location)),
        });
        let cells = (self.rows() as f64 * columns as f64).max(1.0);
        let breaks =
            |part| bands.iter().map(|&band| self.breaks(part, &self.layout.bands[band])).sum();
        InputStatistics {
            summary: format!("{} x {row}, {size}", Count(rows)),
            shape: format!("{} x {row}", Count(self.rows())),
            density: sparse.map(|size| size.entries as f64 / cells),
            sequence: None,
            factored,
            location,
            is_shared: self.parts.iter().all(Part::is_shared),
            order: self.order(bands),
            value_bytes: bands.iter().map(|&band| self.dtypes[band].size() as u64).collect(),
            breaks: self.distinct_parts().map(breaks).max().unwrap_or(0),
            is_converted: is_converted || sparse.is_some(),
            reopened: if self.file_count() > 0 { reopened } else { 0.0 },
            access: self.access(),
        }
    }
}
