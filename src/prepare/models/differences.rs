//! How a checkpoint differs from another, and what is done about it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use aggplan_planner::Count;
use itertools::Itertools;

use super::{
    checkpoints::{BASE, Checkpoints, some_of},
    tying::is_of_tokens,
};
use crate::{
    Diagnostic, Error, Job, Mismatch, Result,
    error::{JobOption, diagnostic, require},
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
    unlike: Vec<Unlike<'e>>,
}

/// A tensor of another shape or kind of dtype than the reference has.
struct Unlike<'e> {
    own: &'e Entry,
    wanted: &'e Entry,
}

/// A tensor's name, with what is to be said of it.
struct Remarked<'e> {
    name: &'e str,
    remark: String,
}

impl<'e> Unlike<'e> {
    fn remarked(&self) -> Remarked<'e> {
        let Self { own, wanted } = *self;
        let remark = if own.shape == wanted.shape {
            format!(" is {}, not {}", own.dtype, wanted.dtype)
        } else {
            format!(" has the shape {:?}, not {:?}", own.shape, wanted.shape)
        };
        Remarked { name: &own.name, remark }
    }
}

impl<'e> Differences<'e> {
    /// Dtypes are compared only between the rows of a stack.
    fn of(own: &'e [Entry], reference: &'e [Entry], compares_dtypes: bool) -> Self {
        let by_name: HashMap<_, _> = own.iter().map(|entry| (&entry.name, entry)).collect();
        let known: HashSet<_> = reference.iter().map(|entry| &entry.name).collect();
        let mut missing = Vec::new();
        let mut unlike = Vec::new();
        for wanted in reference {
            let Some(&own) = by_name.get(&wanted.name) else {
                missing.push(wanted);
                continue;
            };
            let has_other_dtype = compares_dtypes && own.dtype.widest(wanted.dtype).is_none();
            if own.shape != wanted.shape || has_other_dtype {
                unlike.push(Unlike { own, wanted });
            }
        }
        let surplus = own.iter().filter(|entry| !known.contains(&entry.name)).collect();
        Self { missing, surplus, unlike }
    }

    /// One of the tensors that differ, if any does.
    fn example(&self) -> Option<&'e Entry> {
        let unlike = self.unlike.first().map(|it| &it.own);
        self.missing.first().or(self.surplus.first()).or(unlike).copied()
    }

    /// What one side has before most of the names that the other lacks.
    fn prefix(&self) -> Option<&'e str> {
        prefix(&self.surplus, &self.missing).or_else(|| prefix(&self.missing, &self.surplus))
    }

    /// A line for each kind of difference that the file `name` has, with its tensors.
    fn described(&self, name: &str) -> String {
        let plain = |entry: &&'e Entry| Remarked { name: &entry.name, remark: String::new() };
        let mut text = String::new();
        let mut describe = |kind: &str, tensors: Vec<Remarked<'_>>| {
            if !tensors.is_empty() {
                let count = Count(tensors.len() as u64).of(&format!("{kind} tensor"));
                text += &format!("\n  {name} has {count}:{}", listed(&tensors));
            }
        };
        describe("missing", self.missing.iter().map(plain).collect());
        describe("surplus", self.surplus.iter().map(plain).collect());
        describe("unlike", self.unlike.iter().map(Unlike::remarked).collect());
        text
    }
}

/// What the `longer` names have before most of the `bare` ones.
fn prefix<'e>(longer: &[&'e Entry], bare: &[&Entry]) -> Option<&'e str> {
    let first = &bare.first()?.name;
    let prefix = longer.iter().find_map(|entry| entry.name.strip_suffix(first))?;
    let stripped: HashSet<_> =
        longer.iter().filter_map(|entry| entry.name.strip_prefix(prefix)).collect();
    let matching = bare.iter().filter(|entry| stripped.contains(&*entry.name)).count();
    (2 * matching > bare.len()).then_some(prefix)
}

/// A name with `*` for the number of each layer.
fn without_numbers(name: &str) -> String {
    let is_number = |piece: &str| !piece.is_empty() && piece.bytes().all(|it| it.is_ascii_digit());
    name.split('.').map(|piece| if is_number(piece) { "*" } else { piece }).join(".")
}

/// A line for each tensor. If there are many, those that differ only in the numbers of their layers share one.
fn listed(tensors: &[Remarked<'_>]) -> String {
    let pattern =
        |name: &str| if tensors.len() > MOST_IN_FULL { without_numbers(name) } else { name.into() };
    let key = |&at: &usize| (pattern(tensors[at].name), &tensors[at].remark);
    // The positions of the tensors of each line, in the order of the first.
    let lines = (0..tensors.len()).into_group_map_by(key).into_values().sorted().collect_vec();
    let mut text = String::new();
    for line in lines.iter().take(MOST_LINES) {
        let Remarked { name, remark } = &tensors[line[0]];
        text += &match line.len() {
            1 => format!("\n    {name:?}{remark}"),
            count => format!("\n    {:?} ({count} times){remark}", pattern(name)),
        };
    }
    let more: usize = lines.iter().skip(MOST_LINES).map(Vec::len).sum();
    if more > 0 {
        text += &format!("\n    and {more} more");
    }
    text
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
    let mut shorter = Vec::new();
    let mut longer = Vec::new();
    for Unlike { own, wanted } in unlike.into_iter().filter(|it| differs_in_rows(it.own, it.wanted))
    {
        if own.shape[0] < wanted.shape[0] {
            shorter.push(own);
        } else {
            longer.push(own);
        }
    }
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
    if !shorter.is_empty() {
        clauses.push(told(&shorter, "with rows filled in"));
    }
    if !longer.is_empty() {
        clauses.push(told(&longer, "with rows cut"));
    }
    Some(clauses.join(", "))
}

/// The base's tensors, with a model's own values where it has them. The base's stores follow its own.
fn fitted(part: &Part<'_>, base: &Part<'_>) -> Arc<[Entry]> {
    let by_name: HashMap<_, _> = part.entries.iter().map(|entry| (&entry.name, entry)).collect();
    let fitted = base.entries.iter().map(|wanted| {
        let of_base = wanted.after_stores(part.stores().len());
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
    for (summary, names) in told.into_iter().sorted_by(|(_, one), (_, other)| one.cmp(other)) {
        warnings.push(format!("{}: {summary}", some_of(names.iter())));
    }
    Ok(())
}

/// Gives each row of the first stack an absent entry for each tensor that only other rows or the base have.
pub(super) fn mark_absent(
    checkpoints: &mut Checkpoints<'_, '_>,
    notices: &mut Vec<String>,
) -> Result<()> {
    let rows = checkpoints.inputs[0].tensors.parts.clone();
    let of_base = checkpoints.base().into_iter().flat_map(|base| base.entries.iter());
    let of_rows = rows.iter().flat_map(|part| part.entries.iter());
    // A row's dtype fits the other rows, and the base's order is that of the model.
    let firsts: HashMap<_, _> = of_rows.clone().rev().map(|it| (&it.name, it)).collect();
    let all = of_base.chain(of_rows).unique_by(|entry| &entry.name);
    let all = all.map(|it| firsts.get(&it.name).copied().unwrap_or(it).clone()).collect_vec();
    let absent = |like: &Entry| Entry {
        is_absent: true,
        stands_for: like.stands_for,
        low_rank: Some(Arc::default()),
        ..Entry::unchecked(&like.name, like.dtype, &like.shape)
    };
    let mut partial = Vec::new();
    for part in Arc::make_mut(&mut checkpoints.inputs[0].tensors.parts) {
        require!(!part.entries.is_empty(), "{}: it has no tensors", part.name);
        let own: HashMap<_, _> = part.entries.iter().map(|entry| (&entry.name, entry)).collect();
        if own.len() < all.len() {
            let entry =
                |like: &Entry| own.get(&like.name).map_or_else(|| absent(like), |&it| it.clone());
            partial.push(format!("{} ({} of {})", part.name, own.len(), all.len()));
            part.entries = all.iter().map(entry).collect();
        }
    }
    if !partial.is_empty() {
        notices.push(format!("these have only some of the tensors: {}", some_of(partial.iter())));
    }
    Ok(())
}

/// Refuses models whose tensors differ, with a list of the differences.
pub(super) fn refuse(checkpoints: &Checkpoints<'_, '_>, job: &Job<'_>) -> Result<()> {
    let reference = match job.mismatch {
        Mismatch::Base => checkpoints.template(),
        Mismatch::Error | Mismatch::Skip => &checkpoints.inputs[0].tensors.parts[0],
    };
    let mut problem =
        Diagnostic::from(format!("the tensors differ from those of {}:", reference.name));
    let mut files = 0;
    let mut may_fill = job.mismatch == Mismatch::Error;
    let mut is_unrelated = false;
    let mut differs_in_tokens = false;
    let mut prefix = None;
    for (position, input) in checkpoints.inputs.iter().enumerate() {
        let is_first_stack = position == 0;
        let mut known = HashMap::new();
        for (row, part) in (0..).zip(input.tensors.parts.iter()) {
            let found = known.entry(Arc::as_ptr(&part.entries)).or_insert_with(|| {
                Differences::of(&part.entries, &reference.entries, is_first_stack)
            });
            let Some(example) = found.example() else { continue };
            files += 1;
            if files == 1 {
                problem = problem.with_input(input.name).with_tensor(&example.name);
                if input.is_stack {
                    problem = part.about_row(row, problem);
                }
            }
            if files > MOST_FILES {
                continue;
            }
            let name = if is_first_stack {
                part.name.clone()
            } else {
                format!("{} (`{}`)", part.name, input.name)
            };
            problem = problem.followed_by(found.described(&name));
            may_fill &= found.unlike.iter().all(|it| differs_in_rows(it.own, it.wanted));
            is_unrelated |= !shares_weights(&part.entries, &reference.entries);
            differs_in_tokens |= part.folder.is_some()
                && found
                    .unlike
                    .iter()
                    .any(|it| is_of_tokens(it.own) && differs_in_rows(it.own, it.wanted));
            prefix = prefix.or(found.prefix());
        }
    }
    if files == 0 {
        return Ok(());
    }
    if files > MOST_FILES {
        problem = problem.followed_by(format!("\n  and {} more files differ", files - MOST_FILES));
    }
    if let Some(prefix) = prefix {
        problem = diagnostic!(
            problem,
            format!("\nThe names differ by the prefix {prefix:?}, "),
            "so the models were saved from different classes."
        );
    }
    if differs_in_tokens && job.tokenizer.is_none() {
        let advice = JobOption::Tokenizer.set_to("union");
        problem = diagnostic!(problem, "\n", advice, " matches the rows of embeddings by token.");
    }
    let advice = if is_unrelated {
        "These models share no tensor, so they cannot be combined.".into()
    } else {
        advice(may_fill, job.inputs.contains_key(BASE))
    };
    Err(Error::invalid(diagnostic!(problem, "\n", advice)))
}

/// What can be done about models that share some tensors.
fn advice(may_fill: bool, has_base: bool) -> Diagnostic {
    let filling = if may_fill {
        let mut options = Diagnostic::from(JobOption::Mismatch.set_to("base"));
        if !has_base {
            options = diagnostic!(options, ", with ", JobOption::Input.set_to("base=MODEL"), ",");
        }
        diagnostic!(
            options,
            " takes missing tensors and rows from the base, and cuts surplus ones."
        )
    } else {
        diagnostic!(
            "No ",
            JobOption::Mismatch,
            " can mend shapes or dtypes like these; the models may be of different architectures."
        )
    };
    diagnostic!(
        filling,
        "\n",
        JobOption::Include,
        " and ",
        JobOption::Exclude,
        " choose the tensors to combine."
    )
}
