//! Decides for each slice which of its sources is the base, and which are the rows.

use std::ops::Range;

use super::{
    methods::{Base, Rows},
    schedule::Schedules,
    stage::{ModelName, Module, Slice, Stage},
    yaml::Document,
};
use crate::Result;

/// The models of one slice. Every slice of a stage has as many rows, and all have a base or none has.
pub(super) struct Cast<'s> {
    pub module: &'s Module,
    pub slice: &'s Slice,
    pub base: Option<Member<'s>>,
    pub rows: Vec<Member<'s>>,
}

#[derive(Clone)]
pub(super) struct Member<'s> {
    pub model: &'s ModelName,
    pub layers: Option<Range<usize>>,
    pub parameters: Option<&'s Schedules>,
    /// Whether it only fills a place, and must change nothing.
    pub is_filler: bool,
}

/// That of each slice of each module.
pub(super) fn of_stage<'s>(document: &Document, stage: &'s Stage) -> Result<Vec<Cast<'s>>> {
    let mut casts = Vec::new();
    for module in &stage.modules {
        for slice in &module.slices {
            casts.push(of_slice(document, stage, module, slice)?);
        }
    }
    let method = stage.method;
    let rows = casts.iter().map(|cast| cast.rows.len()).fold(1, usize::max);
    let has_base = casts.iter().any(|cast| cast.base.is_some());
    for cast in &mut casts {
        let count = cast.rows.len();
        let beside = if cast.base.is_some() { " beside the base" } else { "" };
        let problem = match method.rows {
            _ if has_base && cast.base.is_none() => {
                "needs a `base_model` in every slice, or in none".into()
            }
            Rows::One if count > 1 => format!("takes one model{beside}, not {count}"),
            Rows::Two if count != 2 => format!("takes two models{beside}, not {count}"),
            Rows::Even if count != rows => {
                format!("needs {rows} models{beside} in every slice, not {count}")
            }
            _ => {
                let filler =
                    cast.base.as_ref().or(cast.rows.first()).expect("a slice has a source");
                cast.rows.resize(rows, Member { is_filler: true, ..filler.clone() });
                continue;
            }
        };
        return Err(document.mistake(cast.slice.line, format!("{} {problem}", method.name)));
    }
    Ok(casts)
}

fn of_slice<'s>(
    document: &Document,
    stage: &'s Stage,
    module: &'s Module,
    slice: &'s Slice,
) -> Result<Cast<'s>> {
    let members = slice.sources.iter().map(|source| Member {
        model: &source.model,
        layers: source.layers.clone(),
        parameters: Some(&source.parameters),
        is_filler: false,
    });
    let mut rows: Vec<_> = members.collect();
    let method = stage.method;
    let Some(name) = slice.base.as_ref().or(stage.base.as_ref()) else {
        if method.base == Base::Required {
            return Err(
                document.mistake(stage.line, format!("{} needs a `base_model`", method.name))
            );
        }
        return Ok(Cast { module, slice, base: None, rows });
    };
    let is_base = |member: &Member<'_>| {
        member.model.text.trim_end_matches('/') == name.text.trim_end_matches('/')
    };
    let listed = rows.iter().position(is_base);
    let layers = rows[0].layers.clone();
    let is_of_models = layers.is_none();
    let unlisted = Member { model: name, layers, parameters: None, is_filler: false };
    let mut base = None;
    match (method.base, listed) {
        (Base::Required | Base::Optional, Some(at)) => base = Some(rows.remove(at)),
        (Base::Required | Base::Optional, None) => base = Some(unlisted),
        // The first row is the one whose config and tokenizer the result has.
        (Base::Row, Some(at)) => rows[..=at].rotate_right(1),
        (Base::Row, None) if is_of_models => rows.insert(0, unlisted),
        (Base::Row | Base::Template, _) => {}
    }
    Ok(Cast { module, slice, base, rows })
}
