//! How a checkpoint differs from another, and what is done about it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use aggplan_planner::Count;
use itertools::Itertools;

use super::{
    BASE,
    checkpoints::{Checkpoints, some_of},
};
use crate::{
    Job, Mismatch, Result,
    error::{invalid, require},
    tensors::{Backing, Entry, Part, Tail},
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
        && !own.encoding.is_column_major()
        && !base.encoding.is_column_major()
}

/// Whether a model has any weights of a reference. Counters alone do not count.
fn shares_weights(own: &[Entry], reference: &[Entry]) -> bool {
    let names: HashSet<_> = own.iter().map(|entry| &entry.name).collect();
    let has_floats = reference.iter().any(|entry| entry.dtype.is_float());
    let mut weights = reference.iter().filter(|entry| entry.dtype.is_float() || !has_floats);
    weights.any(|entry| names.contains(&entry.name))
}

/// How many tensors of a model are merged, filled in and cut, unless all are merged as they are.
fn summary(own: &[Entry], base: &[Entry]) -> Option<String> {
    let Differences { missing, surplus, unlike } = Differences::of(own, base, false);
    let resized = unlike.into_iter().filter(|(own, base)| differs_in_rows(own, base));
    let (shorter, longer): (Vec<_>, Vec<_>) =
        resized.partition(|(own, base)| own.shape[0] < base.shape[0]);
    if missing.is_empty() && surplus.is_empty() && shorter.is_empty() && longer.is_empty() {
        return None;
    }
    let told = |entries: &[&Entry], what: &str| match entries.len() {
        0 => format!("0 {what}"),
        count => {
            let names = some_of(entries.iter().map(|entry| format!("{:?}", entry.name)));
            format!("{count} {what} ({names})")
        }
    };
    let merged = Count((base.len() - missing.len()) as u64).of("tensor");
    let mut clauses = vec![
        format!("{merged} merged"),
        told(&missing, "filled in from the base"),
        told(&surplus, "cut"),
    ];
    for (pairs, what) in [(shorter, "with rows filled in"), (longer, "with rows cut")] {
        if !pairs.is_empty() {
            clauses.push(told(&pairs.iter().map(|(own, _)| *own).collect_vec(), what));
        }
    }
    Some(clauses.join(", "))
}

/// The base's tensors, with a model's own values where it has them. The base's stores follow its own.
fn fitted(part: &Part<'_>, base: &Part<'_>) -> Arc<[Entry]> {
    let by_name: HashMap<_, _> = part.entries.iter().map(|entry| (&entry.name, entry)).collect();
    let fitted = base.entries.iter().map(|wanted| {
        let of_base = Entry { store: part.stores().len() + wanted.store, ..wanted.clone() };
        match by_name.get(&wanted.name) {
            None => of_base,
            Some(&own) if differs_in_rows(own, wanted) => Entry {
                shape: wanted.shape.clone(),
                tail: (own.len() < wanted.len())
                    .then(|| Tail { start: own.len(), entry: of_base }.into()),
                ..own.clone()
            },
            Some(&own) => own.clone(),
        }
    });
    fitted.collect()
}

/// Gives each row the tensors and the rows of the base that it lacks, and cuts those that the base lacks.
pub(super) fn fill_in(
    checkpoints: &mut Checkpoints<'_, '_>,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let base = checkpoints.template().clone();
    // The models of each summary.
    let mut told = BTreeMap::<String, Vec<String>>::new();
    for input in checkpoints.inputs.iter_mut().filter(|input| input.is_stack) {
        // They keep the old tables alive, whose addresses are the keys.
        let old = input.tensors.parts.clone();
        let mut known = HashMap::new();
        for (part, old) in Arc::make_mut(&mut input.tensors.parts).iter_mut().zip(old.iter()) {
            let key = (old.entries.as_ptr(), old.stores().len());
            require!(
                known.contains_key(&key) || shares_weights(&old.entries, &base.entries),
                "{}: it has none of the tensors of the base {}, so it would add nothing",
                part.name,
                base.name
            );
            let (entries, summary) = known
                .entry(key)
                .or_insert_with(|| (fitted(old, &base), summary(&old.entries, &base.entries)));
            if let Some(summary) = summary {
                told.entry(summary.clone()).or_default().push(part.name.clone());
            }
            part.entries = entries.clone();
            if let Backing::Stored(stores) = &mut part.backing
                && entries.iter().any(|it| it.store >= stores.len() || it.tail.is_some())
            {
                stores.extend_from_slice(base.stores());
            }
        }
    }
    for (summary, names) in told.into_iter().sorted_by(|one, other| one.1.cmp(&other.1)) {
        warnings.push(format!("{}: {summary}", some_of(names.iter())));
    }
    Ok(())
}

/// Refuses models whose tensors differ, with a list of the differences.
pub(super) fn refuse(checkpoints: &Checkpoints<'_, '_>, job: &Job<'_>) -> Result<()> {
    let reference = match job.mismatch {
        Mismatch::Base => checkpoints.template(),
        Mismatch::Error => &checkpoints.inputs[0].tensors.parts[0],
    };
    // Each part with the name of its input, unless that is the first stack.
    let parts = checkpoints.inputs.iter().enumerate().flat_map(|(at, input)| {
        input.tensors.parts.iter().map(move |part| ((at > 0).then_some(input.name), part))
    });
    let mut lines = Vec::new();
    let mut known = HashMap::new();
    let mut files = 0;
    let mut may_fill = true;
    let mut is_unrelated = false;
    let mut prefix = None;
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
        is_unrelated |= !shares_weights(&part.entries, &reference.entries);
        prefix = prefix.or(found.prefix().map(|it| format!("\nThe names differ by the prefix {it:?}, so the models were saved from different classes.")));
    }
    if files == 0 {
        return Ok(());
    }
    lines.extend(
        (files > MOST_FILES).then(|| format!("  and {} more files differ", files - MOST_FILES)),
    );
    let base = if job.inputs.contains_key(BASE) { "" } else { ", with -i base=MODEL," };
    let choosing = "--include and --exclude choose the tensors to combine.";
    let advice = if is_unrelated {
        "These models share no tensor, so they cannot be combined.".into()
    } else if may_fill && job.mismatch == Mismatch::Error {
        format!(
            "--mismatch base{base} takes missing tensors and rows from the base, and cuts surplus ones.\n{choosing}"
        )
    } else {
        format!(
            "No --mismatch can mend shapes or dtypes like these; the models may be of different architectures.\n{choosing}"
        )
    };
    let lines = lines.join("\n");
    let prefix = prefix.unwrap_or_default();
    Err(invalid!("the tensors differ from those of {}:\n{lines}{prefix}\n{advice}", reference.name))
}
