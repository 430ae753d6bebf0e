//! How a checkpoint differs from another, and what is done about it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use aggplan_planner::Count;
use itertools::Itertools;

use super::{BASE, change_entries};
use crate::{
    Job, Mismatch, Result,
    error::invalid,
    source::{Backing, Entry, Part, Tensors},
};

/// Of one kind of difference in one file.
const MOST_IN_FULL: usize = 8;
/// Past these, the rest are only counted.
const MOST_LINES: usize = 20;
const MOST_FILES: usize = 8;

#[derive(Default)]
struct Differences<'e> {
    missing: Vec<&'e Entry>,
    surplus: Vec<&'e Entry>,
    /// Each tensor of another shape or kind of dtype, and that of the reference.
    unlike: Vec<(&'e Entry, &'e Entry)>,
}

impl<'e> Differences<'e> {
    /// Dtypes are compared only between the rows of a stack.
    fn of(own: &'e [Entry], reference: &'e [Entry], compares_dtypes: bool) -> Self {
        let by_name: HashMap<_, _> = own.iter().map(|entry| (&entry.name, entry)).collect();
        let (known, mut found) =
            (reference.iter().map(|entry| &entry.name).collect::<HashSet<_>>(), Self::default());
        for wanted in reference {
            match by_name.get(&wanted.name) {
                None => found.missing.push(wanted),
                Some(&own)
                    if own.shape != wanted.shape
                        || compares_dtypes && own.dtype.widest(wanted.dtype).is_none() =>
                {
                    found.unlike.push((own, wanted))
                }
                Some(_) => {}
            }
        }
        Self { surplus: own.iter().filter(|entry| !known.contains(&entry.name)).collect(), ..found }
    }

    fn len(&self) -> usize {
        self.missing.len() + self.surplus.len() + self.unlike.len()
    }

    /// What one side has before all the names that the other lacks.
    fn prefix(&self) -> Option<&str> {
        [(&self.missing, &self.surplus), (&self.surplus, &self.missing)].into_iter().find_map(
            |(bare, longer)| {
                let prefix =
                    longer.iter().find_map(|entry| entry.name.strip_suffix(&bare.first()?.name))?;
                let names: HashSet<_> =
                    longer.iter().filter_map(|entry| entry.name.strip_prefix(prefix)).collect();
                (2 * bare.iter().filter(|entry| names.contains(&*entry.name)).count() > bare.len())
                    .then_some(prefix)
            },
        )
    }
}

/// Takes each tensor with what is to be said of it. If there are many, those that differ only in the
/// numbers of their layers share a line.
fn listed(tensors: Vec<(&str, String)>) -> String {
    let is_number = |piece: &str| !piece.is_empty() && piece.bytes().all(|it| it.is_ascii_digit());
    let pattern = |name: &str| match tensors.len() > MOST_IN_FULL {
        true => name.split('.').map(|piece| if is_number(piece) { "*" } else { piece }).join("."),
        false => name.into(),
    };
    let alike =
        tensors.iter().enumerate().into_group_map_by(|(_, (name, remark))| (pattern(name), remark));
    let more: usize = alike.values().sorted().skip(MOST_LINES).map(Vec::len).sum();
    let lines = alike.iter().sorted_by_key(|it| it.1[0].0).take(MOST_LINES);
    let lines = lines.map(|((pattern, remark), tensors)| match tensors[..] {
        [(_, (name, _))] => format!("\n    {name:?}{remark}"),
        _ => format!("\n    {pattern:?} ({} times){remark}", tensors.len()),
    });
    lines.chain((more > 0).then(|| format!("\n    and {more} more"))).collect()
}

fn names(entries: &[&Entry]) -> String {
    listed(entries.iter().map(|entry| (&*entry.name, String::new())).collect())
}

/// Whether only the first axis differs, as that of a vocabulary does.
fn differs_in_rows(own: &Entry, base: &Entry) -> bool {
    own.shape != base.shape
        && own.shape.get(1..).is_some_and(|rest| Some(rest) == base.shape.get(1..))
        && own.dtype.widest(base.dtype).is_some()
        && !own.is_column_major
        && !base.is_column_major
}

/// Gives each row the tensors and the rows of the base that it lacks, and cuts those that the base lacks.
pub(super) fn fill_in<'j>(tensors: &mut Tensors<'j>, base: &Part<'j>, warnings: &mut Vec<String>) {
    for part in tensors.parts.iter() {
        let (Differences { missing, surplus, unlike }, name) =
            (Differences::of(&part.entries, &base.entries, false), &part.name);
        let of_rows = unlike.iter().filter(|it| differs_in_rows(it.0, it.1)).map(|(own, base)| {
            match (own.shape[0], base.shape[0]) {
                (rows, all) if rows < all => format!(
                    "{name}: {:?} has {rows} of the {all} rows, and takes the others from the base",
                    own.name
                ),
                (rows, kept) => format!(
                    "{name}: {:?} is cut from {rows} rows to the {kept} of the base",
                    own.name
                ),
            }
        });
        warnings.extend(
            missing
                .iter()
                .map(|entry| {
                    format!("{name}: {:?} is missing, and is taken from the base", entry.name)
                })
                .chain(of_rows),
        );
        warnings.extend(
            surplus.iter().map(|entry| {
                format!("{name}: {:?} is not in the base, and is left out", entry.name)
            }),
        );
    }
    change_entries(tensors, |part| {
        let by_name: HashMap<_, _> =
            part.entries.iter().map(|entry| (&entry.name, entry)).collect();
        let fitted = base.entries.iter().map(|wanted| {
            let of_base = Entry { store: part.stores().len() + wanted.store, ..wanted.clone() };
            match by_name.get(&wanted.name) {
                None => of_base,
                Some(&own) if differs_in_rows(own, wanted) => Entry {
                    shape: wanted.shape.clone(),
                    tail: (own.len() < wanted.len()).then(|| (own.len(), of_base).into()),
                    ..own.clone()
                },
                Some(&own) => own.clone(),
            }
        });
        fitted.collect()
    });
    for part in Arc::make_mut(&mut tensors.parts) {
        if let Backing::Stored(stores) = &mut part.backing
            && part.entries.iter().any(|it| it.store >= stores.len() || it.tail.is_some())
        {
            stores.extend_from_slice(base.stores());
        }
    }
}

/// Each part comes with the name of its input, unless that is the first stack.
pub(super) fn refuse<'p, 'j: 'p>(
    parts: impl Iterator<Item = (Option<&'p str>, &'p Part<'j>)>,
    reference: &Part<'j>,
    job: &Job<'_>,
) -> Result<()> {
    let (mut lines, mut known, mut files, mut may_fill, mut prefix) =
        (Vec::new(), HashMap::new(), 0, true, None);
    for (input, part) in parts {
        let found = known
            .entry((Arc::as_ptr(&part.entries), input))
            .or_insert_with(|| Differences::of(&part.entries, &reference.entries, input.is_none()));
        files += usize::from(found.len() > 0);
        if found.len() == 0 || files > MOST_FILES {
            continue;
        }
        let name = input.map_or(part.name.clone(), |input| format!("{} (`{input}`)", part.name));
        let unlike = found.unlike.iter().map(|(own, wanted)| match own.shape == wanted.shape {
            true => (&*own.name, format!(" is {}, not {}", own.dtype, wanted.dtype)),
            false => {
                (&*own.name, format!(" has the shape {:?}, not {:?}", own.shape, wanted.shape))
            }
        });
        let kinds = [
            (found.missing.len(), "missing", names(&found.missing)),
            (found.surplus.len(), "surplus", names(&found.surplus)),
            (found.unlike.len(), "unlike", listed(unlike.collect())),
        ];
        lines.extend(kinds.into_iter().filter(|it| it.0 > 0).map(|(count, kind, list)| {
            format!("  {name} has {}:{list}", Count(count as u64).of(&format!("{kind} tensor")))
        }));
        may_fill &= found.unlike.iter().all(|it| differs_in_rows(it.0, it.1));
        prefix = prefix.or(found.prefix().map(|it| format!("\nThe names differ by the prefix {it:?}, so the models were saved from different classes.")));
    }
    if files == 0 {
        return Ok(());
    }
    lines.extend(
        (files > MOST_FILES).then(|| format!("  and {} more files differ", files - MOST_FILES)),
    );
    let base = if job.inputs.contains_key(BASE) { "" } else { ", with -i base=MODEL," };
    let advice = match (may_fill, job.mismatch) {
        (true, Mismatch::Error) => format!("--mismatch base{base} takes missing tensors and rows from the base, and cuts surplus ones."),
        _ => "No --mismatch can mend shapes or dtypes like these; the models may be of different architectures.".into(),
    };
    let (lines, prefix) = (lines.join("\n"), prefix.unwrap_or_default());
    Err(invalid!(
        "the tensors differ from those of {}:\n{lines}{prefix}\n{advice}\n--include and --exclude choose the tensors to combine.",
        reference.name
    ))
}
