//! LIBSVM: on each line a label and then `index:value` pairs. It states neither its width nor whether
//! it counts from 0 or 1, so a staging finds both.

use std::sync::Arc;

use aggplan_aggregators::MISSING;
use aggplan_planner::Format;
use itertools::Itertools;

use super::{
    Batch, Column, Origin, Piece, Pieces, Reading, Schema, Shape, Table, TableOptions, Triple,
    chained,
    lines::{Chunk, Lines, plain_number, whole_number, words},
    quoted,
};
use crate::{Result, error::invalid};

pub(super) struct Libsvm {
    origins: Arc<[Origin]>,
    encoding: Option<String>,
    schema: Schema,
}

/// Appends the pairs of a line, and returns its label if it has one.
fn parse_line<'l>(
    line: &'l [u8],
    row: u32,
    triples: &mut Vec<Triple>,
) -> Result<Option<&'l [u8]>, String> {
    let (mut words, start) = (words(line).peekable(), triples.len());
    let label = words.next_if(|word| !word.contains(&b':'));
    for word in words.filter(|word| !word.starts_with(b"qid:")) {
        let colon = word
            .iter()
            .position(|&byte| byte == b':')
            .ok_or_else(|| format!("{} is not an index:value pair", quoted(word)))?;
        let column = whole_number(&word[..colon])
            .and_then(|index| u32::try_from(index).ok())
            .filter(|&index| index < u32::MAX);
        let column = column.ok_or_else(|| {
            format!("the index {} is not a whole number under 2^32 - 1", quoted(&word[..colon]))
        })?;
        let value = plain_number(&word[colon + 1..])
            .map_err(|problem| format!("column {column}: {problem}"))?;
        triples.push(Triple { row, column, value });
    }
    triples[start..].sort_unstable_by_key(|triple| triple.column);
    match triples[start..].windows(2).find(|pair| pair[0].column == pair[1].column) {
        Some(pair) => Err(format!("column {} is there twice", pair[0].column)),
        None => Ok(label),
    }
}

pub(crate) fn open(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(Libsvm::open(origins, options)?))
}

impl Libsvm {
    pub fn open(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Self> {
        let mut lines = Lines::sample(&origins[0], options.encoding.as_deref(), 64 << 10)?;
        let chunk = lines.next().transpose()?.unwrap_or(Chunk { text: Vec::new(), line: 1 });
        let (name, mut triples, sampled) =
            (origins[0].name(), Vec::new(), chunk.lines(b'#').count());
        let mut unlabelled = None;
        for (number, line) in chunk.lines(b'#') {
            let label = parse_line(line, 0, &mut triples)
                .map_err(|problem| invalid!("{name} line {number}: {problem}"))?;
            unlabelled = unlabelled.or(label.is_none().then_some(number));
        }
        let warning = unlabelled.map(|number| {
            format!("{name} line {number} has no label, so its first word is taken as index:value, and not as XGBoost's label:weight")
        });
        let sizes = origins.iter().map(|origin| {
            origin.estimate((chunk.text.len(), sampled), lines.has_ended && origins.len() == 1)
        });
        let (bytes, rows) = sizes.fold((0, 0), |all, own| (all.0 + own.0, all.1 + own.1));
        let (least, most) =
            triples.iter().map(|triple| triple.column).minmax().into_option().unwrap_or((1, 1));
        let (width, entries) = (
            u64::from(most) + u64::from(least == 0),
            triples.len() as u64 * rows / sampled.max(1) as u64,
        );
        let schema = Schema {
            name,
            parts: origins.len(),
            columns: vec![Column { name: "label".into(), is_numeric: true }],
            shape: Shape::Sparse { width, entries, is_ordered: true, has_known_size: false },
            format: Format::Text,
            rows,
            bytes,
            operations: 18.0,
            is_once: origins[0].file().is_none(),
            warnings: warning.into_iter().collect(),
        };
        Ok(Self { origins, encoding: options.encoding.clone(), schema })
    }

    fn parse(&self, name: &str, chunk: &Chunk, reading: &Reading) -> Result<Batch> {
        let (mut batch, mut lines, mut odd) = (reading.batch(0), Vec::new(), Vec::new());
        batch.triples.reserve_exact(memchr::memchr_iter(b':', &chunk.text).count());
        for (number, line) in chunk.lines(b'#') {
            let (located, start) =
                (|problem| invalid!("{name} line {number}: {problem}"), batch.triples.len());
            let label =
                parse_line(line, lines.len() as u32, &mut batch.triples).map_err(located)?;
            // A line of one word that is no label is a stray one, even if labels are not used.
            let is_needed = !batch.numbers.is_empty()
                || !reading.projection.keys.is_empty()
                || batch.triples.len() == start && !line.contains(&b',');
            let label = label.filter(|_| is_needed).map(|label| {
                plain_number(label).map_err(|it| located(format!("column \"label\": {it}")))
            });
            let label = label.transpose()?;
            batch.numbers.iter_mut().for_each(|labels| labels.push(label.unwrap_or(MISSING)));
            if !reading.projection.keys.is_empty() {
                label.inspect(|&label| batch.keys.write_number(label));
                batch.keys.close();
            }
            if let Some(triple) =
                batch.triples[start..].iter().find(|triple| !triple.value.is_finite())
                && reading.drops(triple.value, None, || {
                    format!("{name} line {number}, column {}", triple.column)
                })?
            {
                odd.push(lines.len());
            }
            lines.push(number);
        }
        batch.rows = lines.len();
        let locate = |row: usize| format!("{name} line {}", lines[row]);
        let mut batch = reading.screened(&self.schema, batch, locate)?;
        odd.retain(|row| batch.left_out.binary_search(row).is_err());
        odd.iter().for_each(|&row| batch.dropped.push(|| locate(row)));
        batch.left_out = batch.left_out.into_iter().merge(odd).collect();
        Ok(batch)
    }
}

impl Table for Libsvm {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        chained(self.origins.iter(), move |origin| {
            let lines = Lines::all(origin, self.encoding.as_deref(), reading)?;
            Ok(lines.map_ok(move |chunk| {
                Box::new(move || self.parse(&origin.name(), &chunk, reading)) as Piece<'t>
            }))
        })
    }
}
