//! The value of a parameter as it is written: a number, a gradient through the layers, or filters of those.

use std::collections::BTreeMap;

use super::{
    methods::Method,
    yaml::{Line, Node, Reader, Value, advice},
};
use crate::Result;

/// The `parameters` of one level.
#[derive(Debug, Default)]
pub(super) struct Schedules(BTreeMap<String, Schedule>);

#[derive(Debug)]
pub(super) struct Schedule {
    pub line: Line,
    /// The first that fits a tensor counts.
    choices: Vec<Choice>,
}

#[derive(Debug)]
struct Choice {
    /// A part of the names that it is for.
    filter: String,
    gradient: Gradient,
}

#[derive(Debug)]
struct Gradient {
    /// Evenly spaced from the first layer to the last.
    points: Vec<f64>,
    /// There is nothing between true and false.
    has_steps: bool,
}

/// Whose `parameters` they are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Model,
    Several,
}

impl Schedules {
    pub fn read(
        reader: &mut Reader<'_>,
        node: Option<&Node>,
        method: &Method,
        owner: Owner,
    ) -> Result<Self> {
        let mut all = BTreeMap::new();
        let Some(node) = node else { return Ok(Self(all)) };
        for field in reader.map(node, "`parameters`")?.all {
            let name = &field.key;
            match method.keys.iter().find(|key| key.name == name) {
                None => {
                    let advice = advice(name, method.keys.iter().map(|key| key.name));
                    let problem = format!("{} has no parameter `{name}`", method.name);
                    reader.warn(field.line, format!("{problem}, so it is ignored{advice}"));
                }
                Some(key) if owner == Owner::Model && !key.is_per_model => {
                    let problem = format!("`{name}` is for all models together");
                    reader.warn(field.line, format!("{problem}, so it is ignored for one of them"));
                }
                Some(_) => {
                    let choices = choices(reader, &field.node, name)?;
                    all.insert(name.clone(), Schedule { line: field.line, choices });
                }
            }
        }
        Ok(Self(all))
    }

    pub fn get(&self, key: &str) -> Option<&Schedule> {
        self.0.get(key)
    }
}

fn choices(reader: &mut Reader<'_>, node: &Node, name: &str) -> Result<Vec<Choice>> {
    let is_map = |node: &Node| matches!(node.value, Value::Map(_));
    let filters = match &node.value {
        Value::Null => return Ok(Vec::new()),
        Value::List(items) if items.iter().any(is_map) => items,
        Value::Map(_) => std::slice::from_ref(node),
        _ => {
            return Ok(vec![Choice {
                filter: String::new(),
                gradient: gradient(reader, node, name)?,
            }]);
        }
    };
    let mut choices = Vec::new();
    for item in filters {
        let what = format!("a filter of `{name}`");
        let fields = reader.fields(item, &what, &["filter", "value"])?;
        let filter = fields.get("filter").map(|it| reader.text(it, "`filter`")).transpose()?;
        choices.push(Choice {
            filter: filter.filter(|it| it != "*").unwrap_or_default(),
            gradient: gradient(reader, reader.required(fields, "value")?, name)?,
        });
    }
    Ok(choices)
}

fn gradient(reader: &Reader<'_>, node: &Node, name: &str) -> Result<Gradient> {
    let items = match &node.value {
        Value::List(_) => reader.list(node, &format!("`{name}`"))?,
        _ => std::slice::from_ref(node),
    };
    let point = |item: &Node| {
        let problem = format!("`{name}` takes numbers, true or false");
        item.number()
            .or(item.truth().map(f64::from))
            .ok_or_else(|| reader.mistake(item.line, problem))
    };
    Ok(Gradient {
        points: items.iter().map(point).collect::<Result<_>>()?,
        has_steps: items.iter().any(|item| item.truth().is_some()),
    })
}

impl Schedule {
    /// Its number for a tensor, if a filter fits that. `depth` is from 0 in the first layer to 1 in the last.
    pub fn of_tensor(&self, name: &str, depth: f64) -> Option<f64> {
        let choice = self.choices.iter().find(|choice| name.contains(&choice.filter))?;
        let Gradient { points, has_steps } = &choice.gradient;
        let place = depth * (points.len() - 1) as f64;
        let before = points[place as usize];
        let after = points[(place as usize + 1).min(points.len() - 1)];
        let share = place.fract();
        Some(if *has_steps { before } else { (1.0 - share) * before + share * after })
    }
}
