//! The keys of a job once they are numbered, and how they are read back.

use std::{collections::HashMap, sync::Arc};

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use crate::{
    Result, Tensor,
    outputs::GroupKeys,
    storage::{Spool, SpoolReader},
    table::{FIELD_SEPARATOR, NULL_KEY},
};

/// What the search for keys that look alike may hold.
const COMPARED_BYTES: usize = 128 << 10;

/// The group of each row, and the key of each group.
pub(crate) struct Keys {
    pub labels: Arc<Spool>,
    pub texts: Arc<Spool>,
    /// The names of a key's fields.
    pub names: Arc<[String]>,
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
        let mut fields = self.names.iter().map(|_| Vec::with_capacity(count)).collect_vec();
        let mut nulls = vec![Vec::new(); self.names.len()];
        for group in 0..count {
            for (column, text) in reader.next()?.enumerate() {
                if text.is_none() {
                    nulls[column].push(group);
                }
                fields[column].push(text.unwrap_or_default().to_vec());
            }
        }
        let mut texts = Vec::new();
        for (field, name) in fields.into_iter().zip(&*self.names) {
            texts.push(Tensor::of_strings(&[count], &field)?.named(name));
        }
        Ok(GroupKeys { texts, nulls })
    }

    pub fn in_order(&self) -> KeyReader<'_> {
        KeyReader { texts: self.texts.reader(), key: Vec::new() }
    }
}

pub(crate) struct KeyReader<'k> {
    texts: SpoolReader<'k>,
    key: Vec<u8>,
}

impl KeyReader<'_> {
    /// The fields of the next group's key, with nothing for a null.
    pub fn next(&mut self) -> Result<impl Iterator<Item = Option<&[u8]>>> {
        self.texts.string(&mut self.key)?;
        let fields = self.key.split(|&byte| byte == FIELD_SEPARATOR);
        Ok(fields.map(|field| (field != NULL_KEY).then_some(field)))
    }
}
