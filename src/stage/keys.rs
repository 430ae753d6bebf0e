//! The keys of a job once they are numbered, and how they are read back.

use std::{collections::HashMap, sync::Arc};

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use crate::{
    Result, Tensor,
    outputs::GroupKeys,
    storage::{Spool, SpoolReader},
    table::{FIELD_SEPARATOR, KeyType, NULL_KEY, Strings, frame::Cell},
};

/// What the search for keys that look alike may hold.
const COMPARED_BYTES: usize = 128 << 10;

/// The key of each group.
pub(crate) struct Keys {
    /// The fields of each, joined.
    pub texts: Arc<Spool>,
    /// The names of a key's fields.
    pub names: Arc<[String]>,
    /// What each of those stands for.
    pub types: Vec<KeyType>,
    pub count: u64,
    /// Whether any field of any key is null.
    pub has_null: bool,
}

/// What is left of a text without the differences that people overlook.
fn plain(text: &str) -> String {
    text.nfkc().to_string().trim().trim_end_matches('.').to_lowercase()
}

impl Keys {
    /// A warning, if two of the first keys look like one that was typed in two ways.
    pub fn look_alikes(&self) -> Result<Option<String>> {
        if !self.types.contains(&KeyType::Text) {
            return Ok(None);
        }
        let mut reader = self.in_order();
        let mut seen = HashMap::new();
        let mut bytes = 0;
        for _ in 0..self.count {
            let fields = reader.next()?.map(|it| it.map(String::from_utf8_lossy)).collect_vec();
            let look = fields.iter().map(|field| field.as_deref().map(plain)).collect_vec();
            let key = fields.iter().map(|field| field.as_deref().unwrap_or("null")).join(", ");
            bytes += 2 * key.len() + 128 + 32 * fields.len();
            if let Some(other) = seen.insert(look, key.clone()) {
                return Ok(Some(format!(
                    "the keys {other:?} and {key:?} are two groups, since keys are compared exactly"
                )));
            }
            if bytes > COMPARED_BYTES {
                break;
            }
        }
        Ok(None)
    }

    /// The keys of the first `count` groups.
    pub fn first(&self, count: usize) -> Result<GroupKeys> {
        let mut reader = self.in_order();
        let mut fields = self.names.iter().map(|_| Strings::default()).collect_vec();
        let mut nulls = vec![Vec::new(); self.names.len()];
        for group in 0..count {
            reader.next_cells(|column, cell| {
                match cell {
                    Cell::Null => nulls[column].push(group),
                    // What cannot be a key was refused as it was read.
                    _ => _ = cell.write_key(&mut fields[column].bytes),
                }
                fields[column].close();
            })?;
        }
        let mut texts = Vec::new();
        for (field, name) in fields.into_iter().zip(&*self.names) {
            let strings = (0..count).map(|group| field.get(group)).collect_vec();
            texts.push(Tensor::of_strings(&[count], &strings)?.named(name));
        }
        Ok(GroupKeys { texts, nulls })
    }

    /// All of them as they are stored.
    pub fn joined(&self) -> Result<Strings> {
        let mut reader = self.texts.reader();
        let mut all = Strings::default();
        let mut key = Vec::new();
        for _ in 0..self.count {
            reader.string(&mut key)?;
            all.push(&key);
        }
        Ok(all)
    }

    pub fn in_order(&self) -> KeyReader<'_> {
        self.each_repeated(1)
    }

    /// In order, with each key so many times in a row.
    pub fn each_repeated(&self, times: u64) -> KeyReader<'_> {
        KeyReader {
            times,
            given: 0,
            texts: self.texts.reader(),
            types: &self.types,
            key: Vec::new(),
            shown: Vec::new(),
        }
    }
}

pub(crate) struct KeyReader<'k> {
    texts: SpoolReader<'k>,
    types: &'k [KeyType],
    /// How often it gives each key, and how many it has given.
    times: u64,
    given: u64,
    key: Vec<u8>,
    shown: Vec<u8>,
}

impl KeyReader<'_> {
    /// Visits the fields of the next group's key, with the place of each.
    pub fn next_cells(&mut self, mut visit: impl FnMut(usize, Cell<'_>)) -> Result<()> {
        if self.given.is_multiple_of(self.times) {
            self.texts.string(&mut self.key)?;
        }
        self.given += 1;
        let fields = self.key.split(|&byte| byte == FIELD_SEPARATOR);
        for (at, (field, key_type)) in fields.zip(self.types).enumerate() {
            visit(at, key_type.cell(field, &mut [0; 16]));
        }
        Ok(())
    }

    /// The fields of the next group's key as text, with nothing for a null.
    pub fn next(&mut self) -> Result<impl Iterator<Item = Option<&[u8]>>> {
        let mut shown = std::mem::take(&mut self.shown);
        shown.clear();
        self.next_cells(|at, cell| {
            if at > 0 {
                shown.push(FIELD_SEPARATOR);
            }
            // What cannot be a key was refused as it was read.
            let _ = cell.write_key(&mut shown);
        })?;
        self.shown = shown;
        let fields = self.shown.split(|&byte| byte == FIELD_SEPARATOR);
        Ok(fields.map(|field| (field != NULL_KEY).then_some(field)))
    }
}
