//! The tensors of a federated-compute report.

use aggplan_aggregators::fcv1;
use itertools::Itertools;

use super::{Entry, Header};
use crate::{Error, Result, storage::OpenFile};

pub(crate) fn read_header(file: &OpenFile<'_>) -> Result<Header> {
    let mut has_failed = false;
    let found = fcv1::entries(file.len, |offset, into| {
        file.read(offset, into).inspect_err(|_| has_failed = true)
    });
    let found =
        found.map_err(|cause: Error| if has_failed { cause } else { file.problem(cause) })?;
    let entries = found.into_iter().map(|it| {
        let entry = Entry::new(&it.name, it.dtype, &it.shape).map_err(|cause| file.problem(cause));
        entry.map(|entry| Entry { offset: it.content.start, ..entry })
    });
    Ok(Header { entries: entries.try_collect()?, data_start: 0, metadata: Default::default() })
}
