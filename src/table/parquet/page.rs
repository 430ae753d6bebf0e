//! One page of values, from its first row to its last.

use bytes::{Buf, Bytes};
use parquet::{
    basic::{Encoding, Type},
    column::page::Page,
    schema::types::ColumnDescPtr,
};

use super::{
    decoded::Decoded,
    encoded::Encoded,
    guard::{Result, damaged},
    meaning::Meaning,
    plain::Plain,
    runs::Runs,
};
use crate::table::cell::Cell;

pub(super) struct Dictionary<D: Decoded> {
    pub entries: D::Dictionary,
    /// The number of its own entries, and so the code of the null that follows them.
    pub len: u32,
}

pub(super) struct OpenPage {
    pub rows_left: usize,
    /// Nothing, if no value can be null or the library reads the page.
    levels: Option<Levels>,
    values: Values,
}

/// Those of the rows that are not null.
enum Values {
    Plain(Plain),
    Codes(Runs),
    Encoded(Box<Encoded>),
}

/// Definition levels, which tell the rows that are null.
struct Levels {
    runs: Runs,
    /// That of a row that has a value.
    defined: u32,
}

/// Whether each of some rows has a value.
type Presence = Vec<bool>;

fn take_bytes(bytes: &mut Bytes, len: usize) -> Result<Bytes> {
    if len > bytes.len() { Err(damaged()) } else { Ok(bytes.split_to(len)) }
}

impl Levels {
    /// Takes them off the front of a page's bytes.
    fn of(page: &Page, bytes: &mut Bytes, defined: u32) -> Result<Option<Self>> {
        let width = (u32::BITS - defined.leading_zeros()) as usize;
        let runs = match *page {
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                take_bytes(bytes, rep_levels_byte_len as usize)?;
                Runs::new(take_bytes(bytes, def_levels_byte_len as usize)?, width)?
            }
            _ if defined == 0 => return Ok(None),
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } => {
                let len = take_bytes(bytes, 4)?.get_u32_le();
                Runs::new(take_bytes(bytes, len as usize)?, width)?
            }
            #[expect(deprecated, reason = "old files have it")]
            Page::DataPage { def_level_encoding: Encoding::BIT_PACKED, num_values, .. } => {
                Runs::packed(take_bytes(bytes, (num_values as usize * width).div_ceil(8))?, width)
            }
            _ => return Err(damaged()),
        };
        Ok((defined > 0).then_some(Self { runs, defined }))
    }

    /// Nothing, if all the next rows have values.
    fn take(&mut self, rows: usize) -> Result<Option<Presence>> {
        if self.runs.skips_repeated(self.defined, rows)? {
            return Ok(None);
        }
        let levels = self.runs.take(rows)?;
        if levels.iter().fold(0, |most, &level| level.max(most)) > self.defined {
            return Err(damaged());
        }
        let presence: Presence = levels.iter().map(|&level| level == self.defined).collect();
        Ok(presence.contains(&false).then_some(presence))
    }
}

/// The codes of the rows that have values, with `null` for each of the others.
fn with_nulls(mut codes: Vec<u32>, presence: &[bool], null: u32) -> Vec<u32> {
    let last = codes.len();
    codes.push(null);
    let mut next = 0;
    // No branch depends on a row, since nulls are hard to predict.
    let code = |&is_present: &bool| {
        let at = std::hint::select_unpredictable(is_present, next, last);
        next += usize::from(is_present);
        codes[at]
    };
    presence.iter().map(code).collect()
}

fn extend_with_nulls(
    into: &mut impl Decoded,
    values: &mut Plain,
    count: usize,
    presence: &[bool],
) -> Result<()> {
    let mut rows = presence.iter();
    values.each(
        count,
        #[inline(always)]
        |cell| {
            while rows.next() == Some(&false) {
                into.push(Cell::Null);
            }
            into.push(cell);
        },
    )?;
    for _ in rows {
        into.push(Cell::Null);
    }
    Ok(())
}

impl OpenPage {
    pub fn new(page: Page, column: &ColumnDescPtr, meaning: Meaning) -> Result<Self> {
        let rows_left = page.num_values() as usize;
        let is_coded =
            matches!(page.encoding(), Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY);
        let is_plain =
            page.encoding() == Encoding::PLAIN && column.physical_type() != Type::BOOLEAN;
        if !is_coded && !is_plain {
            let values = Values::Encoded(Encoded::new(page, column, meaning).into());
            return Ok(Self { rows_left, levels: None, values });
        }
        let mut bytes = page.buffer().clone();
        let levels = Levels::of(&page, &mut bytes, column.max_def_level() as u32)?;
        let values = if is_coded {
            // A page of nulls may lack even the width of its codes.
            let width = bytes.try_get_u8().unwrap_or(0);
            Values::Codes(Runs::new(bytes, width.into())?)
        } else {
            Values::Plain(Plain::new(bytes, column, meaning))
        };
        Ok(Self { rows_left, levels, values })
    }

    /// Appends some of the rows that are left.
    pub fn read<D: Decoded>(
        &mut self,
        rows: usize,
        dictionary: Option<&Dictionary<D>>,
        into: &mut D,
    ) -> Result<()> {
        self.rows_left -= rows;
        let presence = match &mut self.levels {
            Some(levels) => levels.take(rows)?,
            None => None,
        };
        let count = presence.as_ref().map_or(rows, |all| all.iter().filter(|it| **it).count());
        match (&mut self.values, presence) {
            (Values::Encoded(values), _) => values.each(
                rows,
                #[inline(always)]
                |cell| into.push(cell),
            ),
            (Values::Plain(values), None) => into.extend_plain(values, rows),
            (Values::Plain(values), Some(presence)) => {
                extend_with_nulls(into, values, count, &presence)
            }
            (Values::Codes(runs), presence) => {
                let dictionary = dictionary.ok_or_else(damaged)?;
                let mut codes = runs.take(count)?;
                // Without a short cut, the loop is vectorized.
                if codes.iter().fold(false, |any, &code| any | (code >= dictionary.len)) {
                    return Err(damaged());
                }
                if let Some(presence) = presence {
                    codes = with_nulls(codes, &presence, dictionary.len);
                }
                into.extend_coded(codes, &dictionary.entries);
                Ok(())
            }
        }
    }
}
