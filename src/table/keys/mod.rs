//! The keys of some rows, and the dictionary that gives each key the number of its group.
//!
//! A key has a field for each of its columns. A date, a decimal or the like stays an integer there,
//! and its column's [`KeyType`] says what that stands for. So only the key of a group is ever written as text.

mod column;
mod dictionary;
mod field;
mod hash_table;
#[cfg_attr(not(feature = "parquet"), expect(dead_code, reason = "only Parquet needs it"))]
mod width;

use std::sync::{Arc, atomic::AtomicI32};

#[cfg(feature = "parquet")]
pub(crate) use column::KeyChoices;
pub(crate) use column::KeyColumn;
pub(crate) use dictionary::{Dictionary, SharedDictionary, UNKNOWN};
pub(crate) use field::{FIELD_SEPARATOR, Key, KeyType};
pub(crate) use width::KeyWidth;

use super::Strings;

#[derive(Default)]
pub(crate) struct RowKeys {
    pub form: KeyForm,
    /// For each field, unless all are text. One that has only nulls has no type.
    pub types: Vec<Option<KeyType>>,
}

pub(crate) enum KeyForm {
    /// The fields of each key, with separators between them.
    Joined(Strings),
    /// Keys of one field.
    Integers(Vec<i64>),
    /// The place of each key in a list that many batches share.
    Coded { codes: Vec<u32>, list: Arc<KeyList> },
}

impl Default for KeyForm {
    fn default() -> Self {
        Self::Joined(Strings::default())
    }
}

/// Keys that rows refer to by their places, such as a dictionary of Parquet. It serves one reading.
pub(crate) struct KeyList {
    keys: Strings,
    /// The group of each, once it has been looked up.
    labels: Box<[AtomicI32]>,
}

impl KeyList {
    /// Each key is UTF-8, or [`NULL_KEY`](super::NULL_KEY).
    pub fn new(keys: Strings) -> Arc<Self> {
        let labels = (0..keys.len()).map(|_| AtomicI32::new(UNKNOWN)).collect();
        Arc::new(Self { keys, labels })
    }
}

impl KeyForm {
    pub fn len(&self) -> usize {
        match self {
            Self::Joined(keys) => keys.len(),
            Self::Integers(keys) => keys.len(),
            Self::Coded { codes, .. } => codes.len(),
        }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Key<'_> {
        match self {
            Self::Joined(keys) => Key::of(keys.get(row)),
            Self::Integers(keys) => Key::Integer(keys[row]),
            Self::Coded { codes, list } => Key::of(list.keys.get(codes[row] as usize)),
        }
    }

    /// Appends the bytes of a row's key.
    #[inline]
    fn write(&self, row: usize, bytes: &mut Vec<u8>) {
        match self {
            Self::Joined(keys) => bytes.extend_from_slice(keys.get(row)),
            _ => self.get(row).write(bytes),
        }
    }

    /// It in the form that takes any key.
    #[inline]
    pub fn joined(&mut self) -> &mut Strings {
        if !matches!(self, Self::Joined(_)) {
            *self = Self::join(std::slice::from_ref(self));
        }
        let Self::Joined(keys) = self else { unreachable!("it was just joined") };
        keys
    }

    fn join(fields: &[Self]) -> Self {
        let mut keys = Strings::default();
        for row in 0..fields.first().map_or(0, Self::len) {
            for (at, field) in fields.iter().enumerate() {
                if at > 0 {
                    keys.bytes.push(FIELD_SEPARATOR);
                }
                field.write(row, &mut keys.bytes);
            }
            keys.close();
        }
        Self::Joined(keys)
    }
}

impl RowKeys {
    pub fn of_columns(columns: Vec<KeyColumn>) -> Self {
        let types = columns.iter().map(|column| column.key_type).collect();
        let mut fields: Vec<_> = columns.into_iter().map(|column| column.form).collect();
        let form = if fields.len() == 1 { fields.remove(0) } else { KeyForm::join(&fields) };
        Self { form, types }
    }

    /// Appends a key whose fields are text.
    pub fn push_fields<'f>(&mut self, fields: impl IntoIterator<Item = &'f [u8]>) {
        let keys = self.form.joined();
        for (at, field) in fields.into_iter().enumerate() {
            if at > 0 {
                keys.bytes.push(FIELD_SEPARATOR);
            }
            keys.bytes.extend_from_slice(field);
        }
        keys.close();
    }
}
