//! Where a file has its pickle and its storages: in a zip, or one after the other as before PyTorch 1.6.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufReader, Read, Seek},
    sync::Arc,
};

use super::{
    dtypes,
    pickle::{Object, Pickle, Value},
    unpickler,
};
use crate::{
    Error, Result,
    storage::InputFile,
    tensors::zip_member::{Archive, ZipMember},
};

/// The number that the first pickle of the legacy format holds.
const LEGACY_MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// Under any protocol, that number lies within so many bytes.
const START_BYTES: u64 = 32;
const PICKLE: &str = "data.pkl";

pub(super) struct Container {
    pub pickle: Pickle,
    /// By their keys.
    pub storages: HashMap<String, Storage>,
    pub is_big_endian: bool,
}

pub(super) struct Storage {
    pub bytes: u64,
    pub place: Place,
}

pub(super) enum Place {
    /// From this offset on.
    InFile(u64),
    Deflated(Arc<ZipMember>),
}

/// How a pickle refers to a storage.
pub(super) struct StorageId<'p> {
    pub class: &'p str,
    pub key: &'p str,
    /// The elements to pass over. Before PyTorch 0.4 a storage could be a view of another.
    pub skipped: u64,
}

impl<'p> StorageId<'p> {
    pub fn of(pickle: &'p Pickle, object: &Object) -> Option<Self> {
        let &Object::Persistent(id) = object else { return None };
        let &[kind, class, key, _device, _count, ref view @ ..] = pickle.sequence(id)? else {
            return None;
        };
        if pickle.text(kind)? != "storage" {
            return None;
        }
        let skipped = match view {
            [] | [Value::None] => 0,
            &[view, ..] => pickle.sequence(view)?.get(1)?.count()?,
        };
        Some(Self { class: pickle.global(class)?, key: pickle.text(key)?, skipped })
    }
}

impl Container {
    pub fn open(file: &InputFile) -> Result<Self> {
        let handle = file.reopen()?;
        let mut start = vec![0; file.len.min(START_BYTES) as usize];
        file.read(&handle, 0, &mut start)?;
        if start.starts_with(b"PK") {
            Self::of_zip(file)
        } else if start.windows(LEGACY_MAGIC.len()).any(|bytes| bytes == LEGACY_MAGIC) {
            Self::of_legacy(file, &handle)
        } else if start.starts_with(b"version h") {
            Err(file.problem("this is a Git LFS pointer, not the PyTorch file itself"))
        } else {
            Err(file.problem("this is not a PyTorch file, as torch.save writes them"))
        }
    }

    fn of_zip(file: &InputFile) -> Result<Self> {
        let members = Archive::PyTorch.members(file)?;
        // The one folder at the root may have any name, and zipping again may add another.
        let roots = members.iter().filter_map(|member| {
            let root = member.name.strip_suffix(PICKLE)?;
            (root.is_empty() || root.ends_with('/')).then_some((root, member))
        });
        let Some((root, pickled)) = roots.min_by_key(|(root, _)| root.len()) else {
            return Err(file.problem("this zip is not a PyTorch file, since it has no data.pkl"));
        };
        let mut storages = HashMap::new();
        let mut is_big_endian = false;
        for member in &members {
            let Some(name) = member.name.strip_prefix(root) else { continue };
            if let Some(key) = name.strip_prefix("data/") {
                storages.insert(key.into(), Storage::of_member(member)?);
            } else if name == "byteorder" {
                let mut order = [0; 3];
                member.bytes()?.read_exact(&mut order).map_err(|cause| member.problem(cause))?;
                is_big_endian = order == *b"big";
            } else if name == "constants.pkl" {
                return Err(
                    file.problem("this is TorchScript; save the state_dict() of its module")
                );
            }
        }
        let pickle = unpickler::read(&mut BufReader::new(pickled.bytes()?));
        Ok(Self { pickle: pickle.map_err(|cause| file.problem(cause))?, storages, is_big_endian })
    }

    /// Five pickles, and then each storage after the number of its elements.
    fn of_legacy(file: &InputFile, handle: &File) -> Result<Self> {
        let mut bytes = BufReader::new(handle);
        let mut next = || unpickler::read(&mut bytes).map_err(|cause| file.problem(cause));
        for _magic_version_and_system in 0..3 {
            next()?;
        }
        let pickle = next()?;
        let listed = next()?;
        let mut start = bytes.stream_position().map_err(Error::io(&file.path))?;

        let ids = pickle.objects.iter().filter_map(|object| StorageId::of(&pickle, object));
        let classes: HashMap<_, _> = ids.map(|id| (id.key, id.class)).collect();
        let damaged = || file.problem("its list of storages is damaged");
        let mut storages = HashMap::new();
        for &key in listed.sequence(listed.root).ok_or_else(damaged)? {
            let key = listed.text(key).ok_or_else(damaged)?;
            let class = classes.get(key).ok_or_else(damaged)?;
            let size = dtypes::element_size(class)
                .ok_or_else(|| file.problem(format_args!("{class} is not supported")))?;
            let mut count = [0; 8];
            file.read(handle, start, &mut count)?;
            start += count.len() as u64;
            let bytes = u64::from_le_bytes(count).saturating_mul(size as u64);
            if bytes > file.len.saturating_sub(start) {
                return Err(file.problem("the file is truncated"));
            }
            storages.insert(key.into(), Storage { bytes, place: Place::InFile(start) });
            start += bytes;
        }
        Ok(Self { pickle, storages, is_big_endian: false })
    }
}

impl Storage {
    fn of_member(member: &Arc<ZipMember>) -> Result<Self> {
        member.check_holds(member.len)?;
        let place = if member.is_deflated {
            Place::Deflated(member.clone())
        } else {
            Place::InFile(member.stored.start)
        };
        Ok(Self { bytes: member.len, place })
    }
}
