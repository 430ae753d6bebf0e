//! LIBSVM: on each line a label and then `index:value` pairs. It does not state its width, and seldom
//! whether it counts from 0 or 1, so a staging finds both.

use std::sync::Arc;

use aggplan_aggregators::MISSING;
use aggplan_planner::Format;
use itertools::Itertools;

use super::{
    Batch, Column, Origin, Piece, Pieces, Reading, Schema, Shape, Strings, Table, TableOptions,
    Triple, chained,
    lines::{Chunk, Lines, plain_number, whole_number, words},
    numbers::is_rounded_integer,
    quoted,
};
use crate::{
    Result,
    error::{invalid, require},
};

pub(super) struct Libsvm {
    origins: Arc<[Origin]>,
    encoding: Option<String>,
    /// The index of the first column, if a comment states it.
    first_index: Option<u32>,
    schema: Schema,
}

/// The index of the first column, if a comment at the top of a file states it as scikit-learn does.
fn stated_first_index(origin: &Origin, encoding: Option<&str>) -> Result<Option<u32>> {
    let Some(chunk) = Lines::sample(origin, encoding, 4 << 10)?.next().transpose()? else {
        return Ok(None);
    };
    let mut comments = chunk.lines(0).map_while(|(_, line)| line.strip_prefix(b"#"));
    Ok(comments.find_map(|comment| match comment.trim_ascii() {
        b"Column indices are zero-based" => Some(0),
        b"Column indices are one-based" => Some(1),
        _ => None,
    }))
}

/// The one statement of all files.
fn first_index(origins: &[Origin], encoding: Option<&str>) -> Result<Option<u32>> {
    let mut stated: Option<(u32, &Origin)> = None;
    for origin in origins {
        let Some(index) = stated_first_index(origin, encoding)? else { continue };
        let (other_index, other) = *stated.get_or_insert((index, origin));
        require!(
            index == other_index,
            "{}: it counts its columns from {index}, but {} from {other_index}",
            origin.name(),
            other.name()
        );
    }
    Ok(stated.map(|(index, _)| index))
}

/// Appends a label as a key. An integer keeps all its digits, and is the same key as with `+` or `.0`.
fn write_key(keys: &mut Strings, label: &[u8], value: f64) {
    let text = str::from_utf8(label).unwrap_or_default();
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = whole.trim_start_matches(['+', '-', '0']);
    if is_rounded_integer(label, value) && fraction.bytes().all(|digit| digit == b'0') {
        keys.bytes.extend((value < 0.0).then_some(b'-'));
        keys.bytes.extend(digits.bytes());
    } else if value.abs() >= i64::MAX as f64 && value.is_finite() {
        keys.bytes.extend(format!("{value:.0}").bytes());
    } else {
        keys.write_number(value);
    }
}

/// Appends the pairs of a line, and returns its label if it has one. It also appends the column and
/// the text of each integer that is `rounded`.
fn parse_line<'l>(
    line: &'l [u8],
    row: u32,
    triples: &mut Vec<Triple>,
    rounded: &mut Vec<(u32, &'l [u8])>,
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
            .filter(|&index| index < u32::MAX - 1);
        let column = column.ok_or_else(|| {
            format!("the index {} is not a whole number under 2^32 - 2", quoted(&word[..colon]))
        })?;
        let value = plain_number(&word[colon + 1..])
            .map_err(|problem| format!("column {column}: {problem}"))?;
        if is_rounded_integer(&word[colon + 1..], value) {
            rounded.push((column, &word[colon + 1..]));
        }
        triples.push(Triple { row, column, value });
    }
    triples[start..].sort_unstable_by_key(|triple| triple.column);
    match triples[start..].windows(2).find(|pair| pair[0].column == pair[1].column) {
        Some(pair) => Err(format!("column {} is there twice", pair[0].column)),
        None => Ok(label),
    }
}

/// Gives a label to the inputs and the keys that take it. The key is left open.
fn take_label(
    label: &[u8],
    batch: &mut Batch,
    reading: &Reading,
    place: impl Fn() -> String,
) -> Result<()> {
    let value = plain_number(label).map_err(|problem| invalid!("{}: {problem}", place()))?;
    if !batch.numbers.is_empty() && is_rounded_integer(label, value) {
        reading.rounds(label.escape_ascii(), Some(0), place)?;
    }
    batch.numbers.iter_mut().for_each(|labels| labels.push(value));
    if !reading.projection.keys.is_empty() {
        write_key(&mut batch.keys, label, value);
    }
    Ok(())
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
            let label = parse_line(line, 0, &mut triples, &mut Vec::new())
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
        let first_index = first_index(&origins, options.encoding.as_deref())?;
        let (width, entries) = (
            u64::from(most) + u64::from(least == 0 || first_index == Some(0)),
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
        Ok(Self { origins, encoding: options.encoding.clone(), first_index, schema })
    }

    fn parse(&self, name: &str, chunk: &Chunk, reading: &Reading) -> Result<Batch> {
        let (mut batch, mut lines, mut odd) = (reading.batch(0), Vec::new(), Vec::new());
        batch.triples.reserve_exact(memchr::memchr_iter(b':', &chunk.text).count());
        for (number, line) in chunk.lines(b'#') {
            let (located, start) =
                (|problem| invalid!("{name} line {number}: {problem}"), batch.triples.len());
            let mut rounded = Vec::new();
            let label = parse_line(line, lines.len() as u32, &mut batch.triples, &mut rounded)
                .map_err(located)?;
            let place = |column: u32| format!("{name} line {number}, column {column}");
            for (column, text) in rounded {
                reading.rounds(text.escape_ascii(), None, || place(column))?;
            }
            // A line of one word that is no label is a stray one, even if labels are not used.
            let is_needed = !batch.numbers.is_empty()
                || !reading.projection.keys.is_empty()
                || batch.triples.len() == start && !line.contains(&b',');
            match label {
                Some(label) if is_needed => take_label(label, &mut batch, reading, || {
                    format!("{name} line {number}: column \"label\"")
                })?,
                _ => batch.numbers.iter_mut().for_each(|labels| labels.push(MISSING)),
            }
            if !reading.projection.keys.is_empty() {
                batch.keys.close();
            }
            let entries = &mut batch.triples[start..];
            if let Some(triple) = entries.iter().find(|triple| !triple.value.is_finite())
                && reading.drops(triple.value, None, || place(triple.column))?
            {
                odd.push(lines.len());
            }
            match self.first_index {
                // A staging counts from 1 where it finds no 0.
                Some(0) => entries.iter_mut().for_each(|triple| triple.column += 1),
                Some(_) => require!(
                    entries.first().is_none_or(|triple| triple.column > 0),
                    "{}: a comment says that the indices are one-based",
                    place(0)
                ),
                None => {}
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
