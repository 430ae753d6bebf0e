//! Matrix Market: a banner, a line of sizes, and then an entry on each line.

use std::sync::Arc;

use aggplan_planner::Format;
use itertools::Itertools;

use super::{
    Batch, Origin, Piece, Pieces, Reading, Schema, Shape, Table, TableOptions, Triple, chained,
    lines::{Chunk, Lines, plain_number, whole_number, words},
    numbers::is_rounded_integer,
    quoted,
};
use crate::{
    Result,
    error::{invalid, require},
};

pub(super) struct MatrixMarket {
    origins: Arc<[Origin]>,
    encoding: Option<String>,
    headers: Vec<Header>,
    schema: Schema,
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
        let (name, mut chunks) = (origin.name(), Lines::sample(origin, encoding, 1 << 20)?);
        let chunk = chunks.next().transpose()?.unwrap_or(Chunk { text: Vec::new(), line: 1 });
        let banner = String::from_utf8_lossy(chunk.lines(0).next().map_or(&[], |line| line.1))
            .to_lowercase();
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
        let (rows, columns, entries) =
            match (words(sizes).map(whole_number).collect_vec().as_slice(), is_array) {
                (&[Some(rows), Some(columns), Some(entries)], false) => (rows, columns, entries),
                (&[Some(rows), Some(columns)], true) => {
                    (rows, columns, rows.saturating_mul(columns))
                }
                _ => {
                    return Err(invalid!(
                        "{name} line {sizes_line}: {} is not the sizes of its matrix",
                        quoted(sizes)
                    ));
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
        let entries = mirror
            .filter(|_| is_array)
            .map_or(entries, |factor| (entries - rows) / 2 + if factor > 0.0 { rows } else { 0 });
        require!(
            origin.file().is_none_or(|file| entries <= file.len / 2),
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
        let (mut batch, mut places) = (Batch::default(), self.places(earlier));
        for (line, text) in self.entries(chunk) {
            let (mut words, located) =
                (words(text), |problem| invalid!("{} line {line}: {problem}", self.name));
            let mut index = |noun: &str, most: u64| {
                let word = words.next().unwrap_or_default();
                let index = whole_number(word).filter(|index| (1..=most).contains(index));
                index.map(|index| index - 1).ok_or_else(|| {
                    located(format!("the {noun} {} is not from 1 to {most}", quoted(word)))
                })
            };
            let (row, column) = match self.is_array {
                true => places.next().expect("the entries were counted"),
                false => (index("row", self.rows)?, index("column", self.columns)?),
            };
            let word = if self.has_values { words.next().unwrap_or_default() } else { b"1" };
            let value = plain_number(word)
                .map_err(|problem| located(format!("column {}: {problem}", column + 1)))?;
            let place = || format!("{} line {line}, column {}", self.name, column + 1);
            if is_rounded_integer(word, value) {
                reading.rounds(word.escape_ascii(), None, place)?;
            }
            words.next().map_or(Ok(()), |word| {
                Err(located(format!("{} follows its entry", quoted(word))))
            })?;
            if !value.is_finite() {
                reading.drops(value, None, place)?;
            }
            let triple = |row, column, value| Triple {
                row: (self.first_row + row) as u32,
                column: column as u32,
                value,
            };
            batch.triples.push(triple(row, column, value));
            batch.triples.extend(
                self.mirror
                    .filter(|_| row != column)
                    .map(|factor| triple(column, row, factor * value)),
            );
        }
        Ok(batch)
    }
}

pub(crate) fn open(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(MatrixMarket::open(origins, options)?))
}

impl MatrixMarket {
    pub fn open(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Self> {
        let (mut headers, mut rows) = (Vec::<Header>::new(), 0);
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
            .map(|it| it.entries.saturating_mul(1 + u64::from(it.mirror.is_some())))
            .fold(0, u64::saturating_add);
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
            bytes: origins
                .iter()
                .map(|origin| origin.file().map_or(entries.min(1 << 40) * 20, |file| file.len))
                .sum(),
            operations: 28.0,
            is_once: origins[0].file().is_none(),
            warnings: Vec::new(),
        };
        Ok(Self { origins, encoding: options.encoding.clone(), headers, schema })
    }
}

impl Table for MatrixMarket {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        chained(self.origins.iter().zip(&self.headers), move |(origin, header)| {
            let (lines, mut count) = (Lines::all(origin, self.encoding.as_deref(), reading)?, 0);
            let Header { name, entries, sizes_line, .. } = header;
            Ok(lines.map(Some).chain([None]).map(move |chunk| {
                let Some(chunk) = chunk.transpose()? else {
                    require!(count == *entries, "{name} line {sizes_line}: it claims {entries} entries, and the file holds {count}");
                    return Ok(Box::new(|| Ok(Batch::default())) as Piece<'t>);
                };
                let earlier = count;
                for (line, _) in header.entries(&chunk) {
                    count += 1;
                    require!(count <= *entries, "{name} line {line}: line {sizes_line} claims {entries} entries, and this is one more");
                }
                Ok(Box::new(move || header.parse(&chunk, earlier, reading)))
            }))
        })
    }
}
