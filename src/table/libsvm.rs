//! LIBSVM: on each line a label and then `index:value` pairs. It does not state its width, and seldom
//! whether it counts from 0 or 1, so a staging finds both.

use std::sync::Arc;

use aggplan_aggregators::MISSING;
use aggplan_planner::Format;
use itertools::Itertools;

use super::{
    Batch, Column, Origin, Piece, Pieces, Projection, Reading, Schema, Shape, Strings, Table,
    TableOptions, Triple, chained,
    lines::{Chunk, Lines, plain_number, whole_number, words},
    numbers::is_rounded_integer,
    origin::{Size, held_bytes},
    quoted,
};
use crate::{
    Diagnostic, Error, Result,
    error::{diagnostic, invalid, require},
};

pub(super) struct Libsvm {
    origins: Arc<[Origin]>,
    encoding: Option<String>,
    /// The index of the first column, if a comment states it.
    first_index: Option<u32>,
    schema: Schema,
    held_bytes: u64,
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
        if value < 0.0 {
            keys.bytes.push(b'-');
        }
        keys.bytes.extend(digits.bytes());
    } else if value.abs() >= i64::MAX as f64 && value.is_finite() {
        keys.bytes.extend(format!("{value:.0}").bytes());
    } else {
        keys.write_number(value);
    }
}

/// An entry whose value is an integer that an f64 cannot hold.
struct RoundedEntry<'l> {
    column: u32,
    text: &'l [u8],
}

/// Appends the pairs of a line, and those that were `rounded`. Returns its label if it has one.
fn parse_line<'l>(
    line: &'l [u8],
    row: u32,
    triples: &mut Vec<Triple>,
    rounded: &mut Vec<RoundedEntry<'l>>,
) -> Result<Option<&'l [u8]>, String> {
    let mut words = words(line).peekable();
    let start = triples.len();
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
            rounded.push(RoundedEntry { column, text: &word[colon + 1..] });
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
    place: &dyn Fn() -> Diagnostic,
) -> Result<()> {
    let value = plain_number(label).map_err(|problem| Error::invalid(problem).within(place()))?;
    if !batch.numbers.is_empty() && is_rounded_integer(label, value) {
        reading.rounds(&label.escape_ascii(), Some(0), place)?;
    }
    for labels in &mut batch.numbers {
        labels.push(value);
    }
    if !reading.projection.keys.is_empty() {
        write_key(batch.keys.form.joined(), label, value);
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
        let name = origins[0].name();
        let sampled = chunk.lines(b'#').count() as u64;
        let mut triples = Vec::new();
        let mut warnings = Vec::new();
        for (number, line) in chunk.lines(b'#') {
            let place = || Diagnostic::of_line(&name, number);
            let label = parse_line(line, 0, &mut triples, &mut Vec::new())
                .map_err(|problem| Error::invalid(problem).within(place()))?;
            if label.is_none() && warnings.is_empty() {
                warnings.push(diagnostic!(
                    place(),
                    " has no label, so its first word is taken as index:value, ",
                    "and not as XGBoost's label:weight"
                ));
            }
        }
        let sample = Size { bytes: chunk.text.len() as u64, rows: sampled };
        let mut size = Size::default();
        for origin in &*origins {
            size += origin.estimate(sample, lines.has_ended && origins.len() == 1)?;
        }
        let (least, most) =
            triples.iter().map(|triple| triple.column).minmax().into_option().unwrap_or((1, 1));
        let first_index = first_index(&origins, options.encoding.as_deref())?;
        let counts_from_zero = least == 0 || first_index == Some(0);
        let width = u64::from(most) + u64::from(counts_from_zero);
        let entries = triples.len() as u64 * size.rows / sampled.max(1);
        let schema = Schema {
            name,
            parts: origins.len(),
            columns: vec![Column { name: "label".into(), is_numeric: true }],
            shape: Shape::Sparse { width, entries, is_ordered: true, has_known_size: false },
            format: Format::Text,
            rows: size.rows,
            bytes: size.bytes,
            operations: 18.0,
            is_once: origins[0].file().is_none(),
            warnings,
        };
        let held_bytes = held_bytes(&origins)?;
        Ok(Self { origins, encoding: options.encoding.clone(), first_index, schema, held_bytes })
    }

    fn parse(&self, name: &str, chunk: &Chunk, reading: &Reading) -> Result<Batch> {
        let mut batch = reading.batch(0);
        let mut lines = Vec::new();
        // The rows that are dropped for a NaN or an infinity.
        let mut odd = Vec::new();
        batch.triples.reserve_exact(memchr::memchr_iter(b':', &chunk.text).count());
        for (number, line) in chunk.lines(b'#') {
            let start = batch.triples.len();
            let of_line = || Diagnostic::of_line(name, number);
            let mut rounded = Vec::new();
            let label = parse_line(line, lines.len() as u32, &mut batch.triples, &mut rounded)
                .map_err(|problem| Error::invalid(problem).within(of_line()))?;
            let place = |column: u32| diagnostic!(of_line(), format!(", column {column}"));
            for RoundedEntry { column, text } in rounded {
                reading.rounds(&text.escape_ascii(), None, &|| place(column))?;
            }
            // A line of one word that is no label is a stray one, even if labels are not used.
            let is_needed = !batch.numbers.is_empty()
                || !reading.projection.keys.is_empty()
                || batch.triples.len() == start && !line.contains(&b',');
            if is_needed && let Some(label) = label {
                let place = || diagnostic!(of_line(), ": column \"label\"").with_column("label");
                take_label(label, &mut batch, reading, &place)?;
            } else {
                for labels in &mut batch.numbers {
                    labels.push(MISSING);
                }
            }
            if !reading.projection.keys.is_empty() {
                batch.keys.form.joined().close();
            }
            let entries = &mut batch.triples[start..];
            if let Some(triple) = entries.iter().find(|triple| !triple.value.is_finite())
                && reading.drops(triple.value, None, &|| place(triple.column))?
            {
                odd.push(lines.len());
            }
            match self.first_index {
                // A staging counts from 1 where it finds no 0.
                Some(0) => {
                    for triple in entries {
                        triple.column += 1;
                    }
                }
                Some(_) if entries.first().is_some_and(|triple| triple.column == 0) => {
                    return Err(
                        invalid!("a comment says that the indices are one-based").within(place(0))
                    );
                }
                _ => {}
            }
            lines.push(number);
        }
        batch.rows = lines.len();
        let locate = |row: usize| Diagnostic::of_line(name, lines[row]);
        let mut batch = reading.screened(&self.schema, batch, &locate)?;
        odd.retain(|row| batch.left_out.binary_search(row).is_err());
        for &row in &odd {
            batch.dropped.push(|| locate(row).into());
        }
        batch.left_out = batch.left_out.into_iter().merge(odd).collect();
        Ok(batch)
    }
}

impl Table for Libsvm {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn state_bytes(&self, _: &Projection, _: u64) -> u64 {
        self.held_bytes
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
