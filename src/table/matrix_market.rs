//! Matrix Market: a banner, a line of sizes, and then an entry on each line.

use std::sync::Arc;

use aggplan_planner::Format;
use itertools::Itertools;

use super::{
    Batch, Origin, Piece, Pieces, Projection, Reading, Schema, Shape, Table, TableOptions, Triple,
    chained,
    lines::{Chunk, Lines, plain_number, whole_number, words},
    numbers::is_rounded_integer,
    origin::held_bytes,
    quoted,
};
use crate::{
    Diagnostic, Error, Result,
    error::{diagnostic, invalid, require},
};

pub(super) struct MatrixMarket {
    origins: Arc<[Origin]>,
    encoding: Option<String>,
    headers: Vec<Header>,
    schema: Schema,
    held_bytes: u64,
}

struct Header {
    name: String,
    /// Whether every value is listed, column by column.
    is_array: bool,
    has_values: bool,
    /// If only one triangle is listed, the factor for the other.
    mirror: Option<f64>,
    rows: u64,
    columns: u64,
    entries: u64,
    sizes_line: u64,
    /// The rows of the files before it.
    first_row: u64,
}

impl Header {
    fn read(origin: &Origin, encoding: Option<&str>, first_row: u64) -> Result<Self> {
        let name = origin.name();
        let mut chunks = Lines::sample(origin, encoding, 1 << 20)?;
        let chunk = chunks.next().transpose()?.unwrap_or(Chunk { text: Vec::new(), line: 1 });
        let banner = chunk.lines(0).next().map(|(_, text)| text).unwrap_or_default();
        let banner = String::from_utf8_lossy(banner).to_lowercase();
        let ["matrixmarket", "matrix", format @ ("coordinate" | "array"), field, symmetry] =
            banner.trim_start_matches('%').split_whitespace().collect_vec()[..]
        else {
            return Err(invalid!(
                "{name} line 1: it must be like %%MatrixMarket matrix coordinate real general"
            ));
        };
        let is_array = format == "array";
        require!(
            matches!(field, "real" | "double" | "integer" | "unsigned-integer")
                || field == "pattern" && !is_array,
            "{name} line 1: its values are {field}, and must be real"
        );
        let mirror = match symmetry {
            "general" => None,
            "symmetric" | "hermitian" => Some(1.0),
            "skew-symmetric" => Some(-1.0),
            _ => {
                return Err(invalid!(
                    "{name} line 1: {symmetry:?} is not general, symmetric or skew-symmetric"
                ));
            }
        };
        let (sizes_line, sizes) = chunk
            .lines(b'%')
            .next()
            .ok_or_else(|| invalid!("{name}: there is no line of sizes"))?;
        let numbers: Option<Vec<u64>> = words(sizes).map(whole_number).collect();
        let [rows, columns, entries] = match numbers.as_deref() {
            Some(&[rows, columns, entries]) if !is_array => [rows, columns, entries],
            Some(&[rows, columns]) if is_array => [rows, columns, rows.saturating_mul(columns)],
            _ => {
                let problem = invalid!("{} is not the sizes of its matrix", quoted(sizes));
                return Err(problem.within(Diagnostic::of_line(&name, sizes_line)));
            }
        };
        require!(
            rows.saturating_add(first_row).max(columns) < u32::MAX.into(),
            "{name} line {sizes_line}: a sparse matrix has fewer than 2^32 - 1 rows and columns"
        );
        require!(
            mirror.is_none() || rows == columns,
            "{name} line {sizes_line}: a {symmetry} matrix must be square"
        );
        // An array lists one triangle, and the diagonal too unless that is all zeros.
        let entries = match mirror {
            Some(factor) if is_array && factor > 0.0 => (entries + rows) / 2,
            Some(_) if is_array => (entries - rows) / 2,
            _ => entries,
        };
        require!(
            origin.compression().is_some() || origin.file().is_none_or(|it| entries <= it.len / 2),
            "{name} line {sizes_line}: it claims {entries} entries, more than the file can hold"
        );
        Ok(Self {
            name,
            is_array,
            has_values: field != "pattern",
            mirror,
            rows,
            columns,
            entries,
            sizes_line,
            first_row,
        })
    }

    fn entries<'c>(&self, chunk: &'c Chunk) -> impl Iterator<Item = (u64, &'c [u8])> {
        chunk.lines(b'%').filter(|&(line, _)| line > self.sizes_line)
    }

    /// The entries up to the end of a chunk, if so many came before it. It refuses more than are claimed.
    fn count_on(&self, chunk: &Chunk, earlier: u64) -> Result<u64> {
        let Self { name, entries, sizes_line, .. } = self;
        let mut count = earlier;
        for (line, _) in self.entries(chunk) {
            count += 1;
            if count > *entries {
                let problem =
                    invalid!("line {sizes_line} claims {entries} entries, and this is one more");
                return Err(problem.within(Diagnostic::of_line(name, line)));
            }
        }
        Ok(count)
    }

    /// Refuses a file that has ended with fewer entries than it claims.
    fn check_count(&self, count: u64) -> Result<()> {
        if count == self.entries {
            return Ok(());
        }
        let problem = invalid!("it claims {} entries, and the file holds {count}", self.entries);
        Err(problem.within(Diagnostic::of_line(&self.name, self.sizes_line)))
    }

    /// The row and the column of each value of an array, from one on.
    fn places(&self, mut skipped: u64) -> impl Iterator<Item = (u64, u64)> {
        (0..self.columns).flat_map(move |column| {
            let top = self.mirror.map_or(0, |factor| column + u64::from(factor < 0.0));
            let passed = skipped.min(self.rows - top);
            skipped -= passed;
            (top + passed..self.rows).map(move |row| (row, column))
        })
    }

    fn parse(&self, chunk: &Chunk, earlier: u64, reading: &Reading) -> Result<Batch> {
        let mut batch = Batch::default();
        let mut places = self.places(earlier);
        for (line, text) in self.entries(chunk) {
            let mut words = words(text);
            let of_line = || Diagnostic::of_line(&self.name, line);
            let located = |problem: String| Error::invalid(problem).within(of_line());
            let mut index = |noun: &str, most: u64| {
                let word = words.next().unwrap_or_default();
                let index = whole_number(word).filter(|index| (1..=most).contains(index));
                index.map(|index| index - 1).ok_or_else(|| {
                    located(format!("the {noun} {} is not from 1 to {most}", quoted(word)))
                })
            };
            let (row, column) = if self.is_array {
                places.next().expect("the entries were counted")
            } else {
                (index("row", self.rows)?, index("column", self.columns)?)
            };
            let word = if self.has_values { words.next().unwrap_or_default() } else { b"1" };
            let value = plain_number(word)
                .map_err(|problem| located(format!("column {}: {problem}", column + 1)))?;
            let place = || diagnostic!(of_line(), format!(", column {}", column + 1));
            if is_rounded_integer(word, value) {
                reading.rounds(&word.escape_ascii(), None, &place)?;
            }
            if let Some(surplus) = words.next() {
                return Err(located(format!("{} follows its entry", quoted(surplus))));
            }
            if !value.is_finite() {
                reading.drops(value, None, &place)?;
            }
            let triple = |row, column, value| Triple {
                row: (self.first_row + row) as u32,
                column: column as u32,
                value,
            };
            batch.triples.push(triple(row, column, value));
            if let Some(factor) = self.mirror
                && row != column
            {
                batch.triples.push(triple(column, row, factor * value));
            }
        }
        Ok(batch)
    }
}

pub(crate) fn open(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(MatrixMarket::open(origins, options)?))
}

impl MatrixMarket {
    pub fn open(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Self> {
        let mut headers = Vec::<Header>::new();
        let mut rows = 0;
        for origin in &*origins {
            let header = Header::read(origin, options.encoding.as_deref(), rows)?;
            let first = headers.first().unwrap_or(&header);
            require!(
                header.columns == first.columns,
                "{}: it has {} columns, but {} has {}",
                header.name,
                header.columns,
                first.name,
                first.columns
            );
            rows += header.rows;
            headers.push(header);
        }
        let entries = headers
            .iter()
            .map(|it| if it.mirror.is_some() { it.entries.saturating_mul(2) } else { it.entries })
            .fold(0, u64::saturating_add);
        let mut bytes = 0;
        for origin in &*origins {
            bytes += origin.len()?.unwrap_or(entries.min(1 << 40) * 20);
        }
        let schema = Schema {
            name: origins[0].name(),
            parts: origins.len(),
            columns: Vec::new(),
            shape: Shape::Sparse {
                width: headers[0].columns,
                entries,
                is_ordered: false,
                has_known_size: true,
            },
            format: Format::Text,
            rows,
            bytes,
            operations: 28.0,
            is_once: origins[0].file().is_none(),
            warnings: Vec::new(),
        };
        let held_bytes = held_bytes(&origins)?;
        Ok(Self { origins, encoding: options.encoding.clone(), headers, schema, held_bytes })
    }
}

impl Table for MatrixMarket {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn state_bytes(&self, _: &Projection, _: u64) -> u64 {
        self.held_bytes
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        chained(self.origins.iter().zip(&self.headers), move |(origin, header)| {
            let lines = Lines::all(origin, self.encoding.as_deref(), reading)?;
            let mut count = 0;
            // The `None` at the end is where too few entries show.
            Ok(lines.map(Some).chain([None]).map(move |chunk| {
                let Some(chunk) = chunk.transpose()? else {
                    header.check_count(count)?;
                    return Ok(Box::new(|| Ok(Batch::default())) as Piece<'t>);
                };
                let earlier = count;
                count = header.count_on(&chunk, earlier)?;
                Ok(Box::new(move || header.parse(&chunk, earlier, reading)))
            }))
        })
    }
}
