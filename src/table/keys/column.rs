//! One field of the keys of some rows, as it is made of cells.

use std::sync::Arc;

use super::{KeyForm, KeyList, KeyType, field::write_integer};
#[cfg(feature = "parquet")]
use crate::table::NULL_KEY;
use crate::table::cell::Cell;

/// It has integers for as long as all its keys are, since those are numbered fastest.
pub(crate) struct KeyColumn {
    pub(super) form: KeyForm,
    pub(super) key_type: Option<KeyType>,
    problem: Option<&'static str>,
}

/// The keys that the rows of a column choose from, such as a dictionary of Parquet.
#[cfg(feature = "parquet")]
pub(crate) struct KeyChoices {
    list: Arc<KeyList>,
    key_type: Option<KeyType>,
}

impl KeyColumn {
    pub fn with_capacity(rows: usize) -> Self {
        Self { form: KeyForm::Integers(Vec::with_capacity(rows)), key_type: None, problem: None }
    }

    /// Integers that stand for values of this type, as in [`KeyType::cell`].
    pub fn of_integers(integers: Vec<i64>, key_type: KeyType) -> Self {
        Self { form: KeyForm::Integers(integers), key_type: Some(key_type), problem: None }
    }

    /// Text. Each of the `codes` is a place in the list.
    pub fn coded(codes: Vec<u32>, list: Arc<KeyList>) -> Self {
        Self { form: KeyForm::Coded { codes, list }, key_type: Some(KeyType::Text), problem: None }
    }

    #[inline(always)]
    pub fn push(&mut self, cell: Cell<'_>) {
        let Some((key_type, integer)) = KeyType::of(cell) else { return self.write(cell) };
        self.note_type(key_type);
        let Some(integer) = integer else { return self.write(cell) };
        if let KeyForm::Integers(integers) = &mut self.form
            && let Ok(short) = i64::try_from(integer)
        {
            return integers.push(short);
        }
        let keys = self.form.joined();
        write_integer(integer, &mut keys.bytes);
        keys.close();
    }

    /// For a column whose type differs between files, where values are one key if they are written alike.
    pub fn push_as_text(&mut self, cell: Cell<'_>) {
        self.note_type(KeyType::Text);
        self.write(cell);
    }

    #[inline(always)]
    fn note_type(&mut self, key_type: KeyType) {
        if self.key_type == Some(key_type) {
            return;
        }
        match self.key_type.map_or(Some(key_type), |known| known.with(key_type)) {
            None => self.problem = Some("has another type than those before it"),
            both => self.key_type = both,
        }
    }

    #[inline(always)]
    fn write(&mut self, cell: Cell<'_>) {
        let keys = self.form.joined();
        if let Err(problem) = cell.write_key(&mut keys.bytes) {
            self.problem = Some(problem);
        }
        keys.close();
    }

    #[cfg(feature = "parquet")]
    pub fn extend_integers(&mut self, more: impl Iterator<Item = i64>) {
        self.note_type(KeyType::Integer);
        if let KeyForm::Integers(integers) = &mut self.form {
            return integers.extend(more);
        }
        for integer in more {
            self.push(Cell::Integer(integer.into()));
        }
    }

    /// Its keys as those that codes stand for.
    #[cfg(feature = "parquet")]
    pub fn into_choices(mut self) -> KeyChoices {
        let mut keys = std::mem::take(self.form.joined());
        keys.shrink_to_fit();
        KeyChoices { list: KeyList::new(keys), key_type: self.key_type }
    }

    /// Appends the choices at these places.
    #[cfg(feature = "parquet")]
    pub fn extend_coded(&mut self, more: Vec<u32>, choices: &KeyChoices) {
        let has_values = more.iter().any(|&code| choices.list.keys.get(code as usize) != NULL_KEY);
        if let Some(key_type) = choices.key_type
            && has_values
        {
            self.note_type(key_type);
        }
        match &mut self.form {
            KeyForm::Coded { codes, list } if Arc::ptr_eq(list, &choices.list) => {
                codes.extend(more)
            }
            form if form.len() == 0 => {
                *form = KeyForm::Coded { codes: more, list: choices.list.clone() };
            }
            form => {
                let keys = form.joined();
                for code in more {
                    keys.push(choices.list.keys.get(code as usize));
                }
            }
        }
    }

    /// Why one of its values cannot be a key, if so.
    pub fn problem(&self) -> Option<String> {
        self.problem.map(|problem| format!("a key {problem}"))
    }
}
