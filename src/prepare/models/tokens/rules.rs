//! The tokens whose rows come from where the job says.

use std::{collections::BTreeMap, path::Path};

use aggplan_aggregators::Level;

use super::{indexed, matrix::Matrix, merged::Merged};
use crate::{
    Result, Runtime,
    error::{invalid, require},
    job::{TokenRule, TokenSource},
    prepare::models::{names::renamings, opening, tying::embedding},
    tensors::{Entry, Part, folder::Vocabulary},
};

pub(super) struct Rules {
    /// By the result's id.
    pub by_id: BTreeMap<usize, Rule>,
    /// The models that give rows.
    pub donors: Vec<Part<'static>>,
}

pub(super) struct Rule {
    pub origin: Origin,
    pub force: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Origin {
    Usual,
    Zero,
    Row { donor: usize, id: usize },
}

impl Rules {
    /// `merged` has the token of every rule.
    pub fn new(runtime: &Runtime, given: &[TokenRule], merged: &Merged) -> Result<Self> {
        let mut donors = Donors { runtime, opened: Vec::new() };
        let mut by_id = BTreeMap::new();
        for TokenRule { token, source, force } in given {
            let origin = donors.origin(source);
            let origin = origin.map_err(|error| error.within(format!("the token {token:?}")))?;
            let id = merged.id_of(token).expect("it was added");
            by_id.insert(id, Rule { origin, force: *force });
        }
        Ok(Self { by_id, donors: donors.opened.into_iter().map(|donor| donor.part).collect() })
    }

    /// Each donor's counterpart of a tensor. `model` has that tensor, under the result's names.
    pub fn matrices(
        &self,
        model: &Part<'_>,
        tensor: &Matrix<'_>,
        level: Level,
    ) -> Result<Vec<Matrix<'static>>> {
        let name = &tensor.entry().name;
        let mut matrices = Vec::new();
        for donor in &self.donors {
            let entry =
                counterpart(donor, model, tensor.entry()).filter(|it| indexed::has_rows(it));
            let matrix = entry.map(|entry| Matrix::new(donor, entry, level)).transpose()?;
            let Some(matrix) = matrix.filter(|it| it.width == tensor.width) else {
                let width = tensor.width;
                return Err(invalid!("{}: it has no {name:?} with rows of {width}", donor.name));
            };
            matrices.push(matrix);
        }
        for rule in self.by_id.values() {
            if let Origin::Row { donor, id } = rule.origin {
                let model = &self.donors[donor].name;
                require!(id < matrices[donor].rows, "{model}: {name:?} has no row {id}");
            }
        }
        Ok(matrices)
    }
}

/// The tensor of the same name, or else the embedding that it is tied to.
fn counterpart<'d>(donor: &'d Part<'_>, model: &Part<'_>, wanted: &Entry) -> Option<&'d Entry> {
    let renamings = renamings(&donor.entries, &model.entries);
    let is_it =
        |entry: &&Entry| *renamings.get(&*entry.name).unwrap_or(&&*entry.name) == wanted.name;
    let component = donor.folder.as_ref().and_then(|it| it.component_of(&wanted.name));
    let is_untied = component.is_some_and(|it| it.tying.is_tied == Some(false));
    let tied = if is_untied || wanted.shape.len() < 2 { None } else { embedding(donor) };
    donor.entries.iter().find(is_it).or(tied)
}

struct Donors<'d> {
    runtime: &'d Runtime,
    opened: Vec<Donor<'d>>,
}

struct Donor<'d> {
    given: &'d Path,
    part: Part<'static>,
    /// It is read for the first rule that names a token.
    vocabulary: Option<Merged>,
}

impl<'d> Donors<'d> {
    fn origin(&mut self, source: &'d TokenSource) -> Result<Origin> {
        Ok(match source {
            TokenSource::Usual => Origin::Usual,
            TokenSource::Zero => Origin::Zero,
            TokenSource::Id { model, id } => Origin::Row { donor: self.open(model)?, id: *id },
            TokenSource::Token { model, token } => {
                let donor = self.open(model)?;
                Origin::Row { donor, id: self.opened[donor].id_of(token)? }
            }
        })
    }

    fn open(&mut self, given: &'d Path) -> Result<usize> {
        if let Some(place) = self.opened.iter().position(|donor| donor.given == given) {
            return Ok(place);
        }
        let part = opening::model(self.runtime, given)?.parts[0].clone();
        self.opened.push(Donor { given, part, vocabulary: None });
        Ok(self.opened.len() - 1)
    }
}

impl Donor<'_> {
    fn id_of(&mut self, token: &str) -> Result<usize> {
        if self.vocabulary.is_none()
            && let Some(folder) = &self.part.folder
            && let Some(vocabulary) = Vocabulary::of_model(&folder.path)?
        {
            self.vocabulary = Some(Merged::new(vocabulary.all_tokens()?));
        }
        let id = self.vocabulary.as_ref().and_then(|it| it.id_of(token));
        id.ok_or_else(|| invalid!("{} has no token {token:?}", self.part.name))
    }
}
