//! NumPy's npz as a checkpoint: a zip of npy files, compressed or not.

use std::sync::Arc;

use super::{Backing, Entry, Part, Store, Unreadable, ZipMember, limits::MOST_INFLATED_BYTES, npy};
use crate::{Result, error::require, storage::InputFile};

/// Whether it is what SciPy's `save_npz` writes.
pub(crate) fn is_sparse(members: &[Arc<ZipMember>]) -> bool {
    ["format", "shape", "data"].iter().all(|name| members.iter().any(|member| member.name == *name))
}

/// Its arrays as the tensors of a checkpoint.
pub(crate) fn checkpoint(file: InputFile, members: Vec<Arc<ZipMember>>) -> Result<Part<'static>> {
    let name = file.path.display().to_string();
    let mut stores = vec![Store::File(file.into(), 0)];
    let mut entries = Vec::new();
    let mut unreadable = Vec::new();
    let mut unverified = Vec::new();
    let mut inflated_bytes = 0;
    for member in members {
        if let Err(npy::Problem::NoNumbers(problem)) = npy::read_entry(&mut member.bytes()?) {
            unreadable.push(Unreadable { name: member.name.clone(), problem });
            continue;
        }
        let (entry, header_bytes) = member.header(&mut member.bytes()?)?;
        let entry = Entry { name: member.name.clone(), ..entry };
        if member.is_deflated {
            inflated_bytes += entry.bytes();
        }
        require!(
            inflated_bytes <= MOST_INFLATED_BYTES,
            "{name}: inflated, it is over the limit of 256 GiB"
        );
        if header_bytes + entry.bytes() != member.len {
            return Err(member.problem("it is damaged: its size is not that of its shape"));
        }
        if member.is_deflated {
            entries.push(Entry { store: stores.len(), ..entry });
            stores.push(Store::Deflated(member, header_bytes));
        } else {
            entries.push(Entry { offset: member.stored.start + header_bytes, ..entry });
            unverified.push(member);
        }
    }
    Ok(Part {
        unverified: unverified.into(),
        unreadable: unreadable.into(),
        ..Part::new(name, Backing::Stored(stores), entries.into())
    })
}
