//! Makes checkpoints agree before they are lined up: inflates them, unties heads, leaves tensors out, and
//! fills in or refuses what differs.

mod differences;
mod tying;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use aggplan_planner::{Globs, Kind, suggestion};
use itertools::Itertools;

use super::{Layout, layout::Unsorted};
use crate::{
    Error, Job, Mismatch, Result, Runtime,
    error::{invalid, require},
    sink::Companions,
    source::{Backing, Content, Entry, Part, Store, Tensors, View},
    stage::Spool,
};

/// The input from which results take what is not computed. A job may give it to any program.
pub(super) const BASE: &str = "base";

#[derive(Default)]
pub(crate) struct Models<'j> {
    /// What stands for each input of tensors.
    pub inputs: BTreeMap<String, Tensors<'j>>,
    /// The tensors that are left out, as one row.
    pub copied: Option<View<'j>>,
    pub companions: Option<Companions>,
    /// What was chosen for the user.
    pub notices: Vec<String>,
}

impl<'j> Models<'j> {
    pub fn new(
        runtime: &Runtime,
        job: &Job<'j>,
        fed_back: Vec<(String, Tensors<'j>)>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        super::outputs::check_overwriting(job)?;
        let given = job.inputs.iter().filter_map(|(name, it)| {
            if let Content::Tensors(it) = &it.0 { Some((name.clone(), it.clone())) } else { None }
        });
        let mut inputs: BTreeMap<_, _> = given.chain(fed_back).collect();
        inputs.values_mut().try_for_each(|tensors| inflate(runtime, tensors))?;
        let kind = |name: &str| {
            job.program
                .inputs()
                .iter()
                .find(|input| input.name == name)
                .map_or(Kind::PerColumn, |input| input.kind)
        };
        let stack = &job.program.inputs()[job.program.first_stack()].name;
        let first_part = |inputs: &BTreeMap<String, Tensors<'j>>, name: &str| {
            inputs.get(name).filter(|it| it.are_named).and_then(|it| it.parts.first().cloned())
        };
        let folder = [BASE, stack].into_iter().find_map(|name| first_part(&inputs, name)?.folder);
        let (include, exclude) = (
            Globs::new(&job.include).map_err(Error::Invalid)?,
            Globs::new(&job.exclude).map_err(Error::Invalid)?,
        );
        if first_part(&inputs, stack).is_none() {
            let is_plain =
                include.is_empty() && exclude.is_empty() && job.mismatch == Mismatch::Error;
            require!(
                is_plain,
                "--include, --exclude and --mismatch need `{stack}` to be checkpoints with named tensors"
            );
            return Ok(Self {
                inputs,
                copied: None,
                notices: Vec::new(),
                companions: folder.map(|folder| Companions { folder, is_untied: false }),
            });
        }
        let is_model =
            |name: &str, tensors: &Tensors<'_>| tensors.are_named && kind(name).has_columns();
        let is_untied = tying::untie(
            inputs.iter_mut().filter(|it| is_model(it.0, it.1)).map(|it| it.1).collect(),
        );

        let (is_chosen, mut copied) = (
            |entry: &Entry| {
                (include.is_empty() || include.matches(&entry.name))
                    && !exclude.matches(&entry.name)
            },
            None,
        );
        if let (Some(template), false) = (
            first_part(&inputs, BASE).or(first_part(&inputs, stack)),
            include.is_empty() && exclude.is_empty(),
        ) {
            let parts = inputs
                .values()
                .flat_map(|it| it.parts.iter())
                .unique_by(|part| Arc::as_ptr(&part.entries));
            let names =
                parts.flat_map(|part| part.entries.iter().map(|entry| &*entry.name)).collect_vec();
            check_patterns((&include, &exclude), &names, warnings)?;
            require!(
                template.entries.iter().any(is_chosen),
                "--include and --exclude leave no tensor of {}",
                template.name
            );
            copied = as_row(Part {
                entries: template
                    .entries
                    .iter()
                    .filter(|entry| !is_chosen(entry))
                    .cloned()
                    .collect(),
                ..template
            });
            for (_, tensors) in inputs.iter_mut().filter(|it| is_model(it.0, it.1)) {
                change_entries(tensors, |part| {
                    part.entries.iter().filter(|entry| is_chosen(entry)).cloned().collect()
                });
            }
        }
        if job.mismatch == Mismatch::Base {
            let base = first_part(&inputs, BASE).ok_or_else(|| {
                invalid!(
                    "--mismatch base needs a checkpoint as the base; give it with -i base=MODEL"
                )
            })?;
            inputs
                .iter_mut()
                .filter(|it| kind(it.0) == Kind::Stack)
                .for_each(|(_, tensors)| differences::fill_in(tensors, &base, warnings));
        }
        let reference =
            first_part(&inputs, if job.mismatch == Mismatch::Base { BASE } else { stack })
                .expect("it was there before");
        let models =
            inputs.iter().filter(|it| is_model(it.0, it.1)).sorted_by_key(|it| it.0 != stack);
        differences::refuse(
            models.flat_map(|(name, it)| {
                it.parts.iter().map(move |part| ((name != stack).then_some(&**name), part))
            }),
            &reference,
            job,
        )?;
        Ok(Self {
            inputs,
            copied,
            notices: Vec::new(),
            companions: folder.map(|folder| Companions { folder, is_untied }),
        })
    }
}

fn check_patterns(
    (include, exclude): (&Globs, &Globs),
    names: &[&str],
    warnings: &mut Vec<String>,
) -> Result<()> {
    let idle = |option: &str, globs: &Globs| {
        let pattern = globs.idle(names.iter().copied())?;
        let example = suggestion(pattern, names.iter().copied())
            .or(names.iter().copied().find(|name| name.contains(pattern)))
            .or(names.first().copied());
        Some(format!(
            "--{option} {pattern:?} matches no tensor; a pattern matches a whole name, such as {:?}",
            example.unwrap_or_default()
        ))
    };
    warnings.extend(idle("exclude", exclude));
    idle("include", include).map_or(Ok(()), |message| Err(Error::Invalid(message)))
}

/// Parts that share their entries still do afterwards.
fn change_entries<'j>(
    tensors: &mut Tensors<'j>,
    mut change: impl FnMut(&Part<'j>) -> Arc<[Entry]>,
) {
    let (old, mut known) = (tensors.parts.clone(), HashMap::new());
    let changed = |part: &Part<'j>| {
        let key = (
            Arc::as_ptr(&part.entries),
            part.stores().len(),
            part.folder.as_ref().is_some_and(|folder| folder.is_tied),
        );
        Part { entries: known.entry(key).or_insert_with(|| change(part)).clone(), ..part.clone() }
    };
    tensors.parts = old.iter().map(changed).collect();
}

/// Puts all the compressed arrays of an input into one temporary file, where they can be read by position.
fn inflate(runtime: &Runtime, tensors: &mut Tensors<'_>) -> Result<()> {
    let (mut spool, mut starts) = (Spool::new(0, &runtime.0.temp_dir), Vec::new());
    for store in tensors.parts.iter().flat_map(Part::stores) {
        if let Store::Deflated(member, header_bytes) = store {
            starts.push(spool.len() + header_bytes);
            member.read_whole(|piece| spool.append(piece))?;
        }
    }
    let (spool, mut starts) = (spool.sealed()?, starts.into_iter());
    for part in if starts.len() > 0 { Arc::make_mut(&mut tensors.parts) } else { &mut [] } {
        let Backing::Stored(stores) = &mut part.backing else { continue };
        let deflated = stores.iter_mut().filter(|store| matches!(store, Store::Deflated(..)));
        deflated
            .zip(&mut starts)
            .for_each(|(store, start)| *store = Store::Spool(spool.clone(), start));
    }
    Ok(())
}

fn as_row(part: Part<'_>) -> Option<View<'_>> {
    let unsorted = |entry: &Entry| Unsorted {
        name: entry.name.clone(),
        shape: entry.shape.clone(),
        class: (true, vec![entry.dtype]),
    };
    let layout =
        Layout::new(&part.entries.iter().map(unsorted).collect_vec(), true, Arc::default());
    let dtypes = layout
        .bands
        .iter()
        .map(|band| part.entries[layout.segments[band.segments.start].position].dtype)
        .collect();
    (!part.entries.is_empty()).then(|| View::new([part].into(), false, layout.into(), dtypes))
}
