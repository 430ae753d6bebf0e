//! One file, or one borrowed checkpoint or array.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use aggplan_planner::{Access, Location};
use serde_json::Value;

use super::{
    Entry, Header, ModelFolder, ZipMember, decoder::Fetch, folder::Config, pytorch::Choice,
};
use crate::{
    Diagnostic, Result, Tensor,
    error::invalid,
    storage::{InputFile, OpenFiles, RangedFile, SparseSpool, Spool, Visit},
};

#[derive(Debug, Clone)]
pub(crate) struct Part<'a> {
    pub name: String,
    /// Whether that name is only ours, such as `row 3`.
    pub is_anonymous: bool,
    pub backing: Backing<'a>,
    pub entries: Arc<[Entry]>,
    /// The model folder that it is.
    pub folder: Option<Arc<ModelFolder>>,
    /// If it was put together from several parts, the folder that each of its stores is in.
    pub origins: Option<Arc<[Option<Arc<ModelFolder>>]>>,
    /// Arrays that are read by position, and whose checksums a run verifies first.
    pub unverified: Arc<[Arc<ZipMember>]>,
    /// If it is an array of keys that are positions, the texts at those.
    pub key_texts: Option<Arc<[String]>>,
    pub unreadable: Arc<[Unreadable]>,
    /// What was taken of a PyTorch file.
    pub choice: Option<Arc<Choice>>,
}

/// An array that holds no numbers. A job that does not exclude it is refused.
#[derive(Debug)]
pub(crate) struct Unreadable {
    pub name: String,
    pub problem: String,
}

#[derive(Debug, Clone)]
pub(crate) enum Backing<'a> {
    /// Where the bytes of its entries are.
    Stored(Vec<Store<'a>>),
    Sparse(Arc<SparseSpool>),
    Described {
        copies: usize,
        is_in_memory: bool,
        density: f64,
        is_sparse: bool,
        /// How many different values it has, if it is keys and the user has said so.
        groups: Option<u64>,
    },
}

#[derive(Debug, Clone)]
pub(crate) enum Store<'a> {
    /// A file, and where its data starts.
    File(Arc<InputFile>, u64),
    /// The same behind a reader of the user's.
    Ranged(Arc<RangedFile>, u64),
    /// A compressed member of a zip, and the length of its header. A job inflates it before anything reads it.
    Deflated(Arc<ZipMember>, u64),
    /// What a staging stored, and where its data starts.
    Spool(Arc<Spool>, u64),
    /// What a staging will store there.
    Awaited(Location),
    Borrowed(&'a [u8]),
    /// One of some tensors.
    Owned(Arc<[Tensor]>, usize),
}

impl Store<'_> {
    pub fn in_memory(&self) -> Option<&[u8]> {
        match self {
            Self::Awaited(Location::Memory) => Some(&[]),
            Self::File(..) | Self::Ranged(..) | Self::Deflated(..) | Self::Awaited(_) => None,
            Self::Spool(spool, start) => Some(&spool.in_memory()?[*start as usize..]),
            Self::Borrowed(bytes) => Some(bytes),
            Self::Owned(tensors, at) => Some(tensors[*at].bytes()),
        }
    }

    /// The same store, unless it is borrowed.
    fn owned(&self) -> Option<Store<'static>> {
        Some(match self {
            Self::File(file, start) => Store::File(file.clone(), *start),
            Self::Ranged(file, start) => Store::Ranged(file.clone(), *start),
            Self::Deflated(member, start) => Store::Deflated(member.clone(), *start),
            Self::Spool(spool, start) => Store::Spool(spool.clone(), *start),
            Self::Awaited(location) => Store::Awaited(*location),
            Self::Owned(tensors, at) => Store::Owned(tensors.clone(), *at),
            Self::Borrowed(_) => return None,
        })
    }

    pub(super) fn is_same(&self, other: &Store<'_>) -> bool {
        match (self, other) {
            (Self::File(one, start), Store::File(other, other_start)) => {
                Arc::ptr_eq(one, other) && start == other_start
            }
            (Self::Ranged(one, start), Store::Ranged(other, other_start)) => {
                Arc::ptr_eq(one, other) && start == other_start
            }
            (Self::Spool(one, start), Store::Spool(other, other_start)) => {
                Arc::ptr_eq(one, other) && start == other_start
            }
            _ => self.in_memory().zip(other.in_memory()).is_some_and(|(a, b)| std::ptr::eq(a, b)),
        }
    }
}

impl Backing<'_> {
    pub fn spooled(spool: &Arc<Spool>, start: u64) -> Self {
        Self::Stored(vec![Store::Spool(spool.clone(), start)])
    }
}

/// How much a part that is stored sparse holds.
#[derive(Clone, Copy)]
pub(crate) struct SparseSize {
    pub entries: u64,
    /// The most entries of a row.
    pub longest: u64,
}

impl<'a> Part<'a> {
    /// The values in its folder's `config.json`, or null if it has none that is JSON.
    pub fn config(&self) -> Result<Value> {
        let Some(folder) = &self.folder else { return Ok(Value::Null) };
        Ok(Config::read(&folder.path)?.and_then(|it| it.to_json().ok()).unwrap_or_default())
    }

    pub fn new(name: String, backing: Backing<'a>, entries: Arc<[Entry]>) -> Self {
        Self {
            name,
            is_anonymous: false,
            backing,
            entries,
            folder: None,
            origins: None,
            unverified: Arc::default(),
            key_texts: None,
            unreadable: Arc::default(),
            choice: None,
        }
    }

    /// One in memory, whose name only says what or where it is.
    pub fn anonymous(name: String, stores: Vec<Store<'a>>, entries: Arc<[Entry]>) -> Self {
        Self { is_anonymous: true, ..Self::new(name, Backing::Stored(stores), entries) }
    }

    /// The same part, if it has data and borrows none.
    pub fn owned(&self) -> Option<Part<'static>> {
        let backing = match &self.backing {
            Backing::Stored(all) => {
                Backing::Stored(all.iter().map(Store::owned).collect::<Option<_>>()?)
            }
            Backing::Sparse(stored) => Backing::Sparse(stored.clone()),
            Backing::Described { .. } => return None,
        };
        Some(Part {
            name: self.name.clone(),
            is_anonymous: self.is_anonymous,
            backing,
            entries: self.entries.clone(),
            folder: self.folder.clone(),
            origins: self.origins.clone(),
            unverified: self.unverified.clone(),
            key_texts: self.key_texts.clone(),
            unreadable: self.unreadable.clone(),
            choice: self.choice.clone(),
        })
    }

    /// Notes in a message that it is about this part, which is the row at this position.
    pub fn about_row(&self, row: u64, message: Diagnostic) -> Diagnostic {
        let message = message.with_row(row);
        if self.is_anonymous { message } else { message.with_row_name(&self.name) }
    }

    /// What a read of it takes, if it is behind a reader of the user's.
    pub fn access(&self) -> Option<Access> {
        self.stores().iter().find_map(|store| match store {
            Store::Ranged(file, _) => Some(file.access),
            _ => None,
        })
    }

    pub fn of_file(file: InputFile, header: &Header) -> Self {
        let name = file.path.display().to_string();
        let backing = Backing::Stored(vec![Store::File(file.into(), header.data_start)]);
        Self::new(name, backing, header.entries.clone())
    }

    /// One that has some tensors of other parts. Each comes with the position of its part.
    pub fn assembled(
        name: String,
        parts: &[&Self],
        tensors: impl Iterator<Item = (usize, Entry)>,
    ) -> Self {
        let mut stores = Vec::new();
        let mut first_stores = Vec::new();
        let mut origins = Vec::new();
        for part in parts {
            first_stores.push(stores.len());
            stores.extend_from_slice(part.stores());
            origins.extend(part.origins.iter().flat_map(|own| own.iter().cloned()));
            origins.resize(stores.len(), part.folder.clone());
        }
        let entries = tensors.map(|(at, entry)| entry.after_stores(first_stores[at]));
        Self {
            origins: Some(origins.into()),
            unverified: parts.iter().flat_map(|part| part.unverified.iter().cloned()).collect(),
            ..Self::new(name, Backing::Stored(stores), entries.collect())
        }
    }

    /// Adds a store, and returns its position.
    pub fn add_store(&mut self, store: Store<'a>) -> usize {
        let Backing::Stored(stores) = &mut self.backing else { unreachable!("it has stores") };
        stores.push(store);
        stores.len() - 1
    }

    pub fn files(&self) -> impl Iterator<Item = &InputFile> {
        self.stores().iter().filter_map(|store| match store {
            Store::File(file, _) => Some(&**file),
            _ => None,
        })
    }

    /// The file or the folder that it was opened from.
    pub fn path(&self) -> Option<&Path> {
        match &self.folder {
            Some(folder) => Some(&folder.given),
            None => self.files().next().map(|file| &*file.path),
        }
    }

    /// The model folder that one of its tensors came from, whose tokenizer numbers that tensor's rows.
    pub fn folder_of(&self, entry: &Entry) -> Option<&Arc<ModelFolder>> {
        self.origins.as_ref().and_then(|all| all.get(entry.store)).unwrap_or(&self.folder).as_ref()
    }

    /// Whether its files are still those whose headers were read.
    pub fn is_unchanged(&self) -> bool {
        self.files().all(InputFile::is_unchanged)
            && self.folder.as_ref().is_none_or(|folder| folder.is_unchanged())
    }

    pub fn stores(&self) -> &[Store<'a>] {
        if let Backing::Stored(stores) = &self.backing { stores } else { &[] }
    }

    /// Whether it is one tensor without a name.
    pub fn is_array(&self) -> bool {
        matches!(&self.entries[..], [only] if only.name.is_empty())
    }

    /// Whether another process could read it.
    pub fn is_shared(&self) -> bool {
        self.location() == Location::Disk
            && self.sparse_size().is_none()
            && self.stores().iter().all(|store| matches!(store, Store::File(..)))
    }

    /// Its stores up to the last that is a file.
    pub fn file_count(&self) -> usize {
        self.stores()
            .iter()
            .rposition(|store| matches!(store, Store::File(..)))
            .map_or(0, |last| last + 1)
    }

    /// Small whole numbers are held as integers, so that a weighted sum of integers stays exact.
    pub fn of_numbers(name: &str, values: &[f64]) -> Self {
        let shape = [values.len()];
        let tensor = if values.iter().all(|&value| f64::from(value as i32) == value) {
            Tensor::new(&shape, &values.iter().map(|&value| value as i64).collect::<Vec<_>>())
        } else {
            Tensor::new(&shape, values)
        };
        let tensor = tensor.expect("the shape is the length");
        Self::of_tensors(name, [tensor].into())
    }

    pub fn of_tensors(name: &str, tensors: Arc<[Tensor]>) -> Self {
        let mut entries = Vec::with_capacity(tensors.len());
        let mut stores = Vec::with_capacity(tensors.len());
        for (store, tensor) in tensors.iter().enumerate() {
            entries.push(Entry {
                store,
                ..Entry::unchecked(tensor.name(), tensor.dtype(), tensor.shape())
            });
            stores.push(Store::Owned(tensors.clone(), store));
        }
        Self::anonymous(name.into(), stores, entries.into())
    }

    /// Nothing, if it is stored dense.
    pub fn sparse_size(&self) -> Option<SparseSize> {
        match (&self.backing, &self.entries[0].shape[..]) {
            (Backing::Sparse(stored), _) => {
                Some(SparseSize { entries: stored.entries, longest: stored.longest })
            }
            (Backing::Described { is_sparse: true, density, .. }, &[rows, width]) => {
                let usual = density * width as f64;
                Some(SparseSize {
                    entries: (usual * rows as f64).round() as u64,
                    longest: (4 * usual as u64 + 16).min(width as u64),
                })
            }
            _ => None,
        }
    }

    pub fn location(&self) -> Location {
        match &self.backing {
            Backing::Sparse(stored) => stored.location(),
            Backing::Stored(stores) if stores.iter().any(|store| store.in_memory().is_none()) => {
                Location::Disk
            }
            Backing::Described { is_in_memory: false, .. } => Location::Disk,
            _ => Location::Memory,
        }
    }

    /// The number of files or checkpoints that it stands for.
    pub fn copies(&self) -> u64 {
        if let Backing::Described { copies, .. } = self.backing { copies as u64 } else { 1 }
    }

    /// The bytes of an entry that is in memory.
    pub fn slice(&self, entry: &Entry) -> Option<&[u8]> {
        Some(&self.stores().get(entry.store)?.in_memory()?[entry.offset as usize..])
    }

    /// Gives `work` a way to its bytes. `first_file` is the place of its first store among the `files`.
    pub(super) fn fetching<T>(
        &self,
        files: &OpenFiles,
        first_file: usize,
        work: impl for<'f> FnOnce(&'f mut Fetch<'f>) -> Result<T>,
    ) -> Result<T> {
        let mut visit = Visit::new(files);
        let result = work(&mut |store, offset, into| match self.stores().get(store) {
            Some(Store::File(file, start)) => {
                visit.read(first_file + store, file, start + offset, into)
            }
            Some(Store::Ranged(file, start)) => {
                files.bytes_read.fetch_add(into.len() as u64, Relaxed);
                file.read(start + offset, into)
            }
            Some(Store::Spool(spool, start)) => {
                spool.read_counted(start + offset, into, &files.bytes_read)
            }
            other => {
                let bytes = other.and_then(Store::in_memory);
                let bytes = bytes.ok_or_else(|| invalid!("a described source has no data"))?;
                into.copy_from_slice(&bytes[offset as usize..][..into.len()]);
                Ok(())
            }
        })?;
        visit.end()?;
        Ok(result)
    }

    /// About what it holds on the heap, without its shared entries and spools.
    pub fn heap_bytes(&self) -> u64 {
        let stores = self.stores().iter().map(|store| {
            size_of_val(store)
                + match store {
                    Store::File(..) => self.name.len(),
                    Store::Owned(tensors, at) => tensors[*at].bytes().len(),
                    _ => 0,
                }
        });
        let members = self.unverified.iter().map(|it| size_of::<ZipMember>() + 48 + it.name.len());
        (224 + self.name.len() + stores.chain(members).sum::<usize>()) as u64 * self.copies()
    }
}
