//! Finds the model among all that a checkpoint holds, and names its tensors.

use itertools::Itertools;

use super::{
    choice::{Choice, quoted},
    pickle::{Pickle, Value},
    tensor::is_tensor,
    unpickler::MOST_NAME_BYTES,
};
use crate::{
    Error, Result,
    error::{JobOption, diagnostic, invalid, require},
    tensors::limits::{MOST_HEADER_BYTES, MOST_TENSORS, TOO_MANY_TENSORS},
};

/// Where training scripts keep the model, in the order in which they are tried.
const USUAL_KEYS: [&str; 2] = ["state_dict", "model"];
/// The key that stands for the whole file.
const WHOLE: &str = ".";
const MOST_DEPTH: usize = 32;
/// One container may be in many places, so a small pickle can unfold to any number of values.
const MOST_VALUES: usize = 2 * MOST_TENSORS;
/// To tell whether a container holds tensors, so many of the values under it are looked at.
const MOST_LOOKED_AT: usize = 1000;
/// The keys that a message may offer are among so many at the top.
const MOST_OFFERED: usize = 100;

pub(super) struct State {
    pub tensors: Vec<(String, Value)>,
    pub choice: Choice,
}

/// A file that is only tensors has nothing to choose from, so `asked` does not apply to it.
pub(super) fn choose(pickle: &Pickle, asked: Option<&str>) -> Result<State> {
    let root = pickle.root;
    if is_tensor(pickle, root) {
        return Err(invalid!("it is one tensor without a name; save it in a dict"));
    }
    let mut top = children(pickle, root).ok_or_else(|| no_container(pickle, root))?;
    let is_plain = top.all(|(_, value)| is_tensor(pickle, value));
    let offered = offered_keys(pickle);
    let key = match asked {
        _ if is_plain => WHOLE,
        Some(key) => key,
        None => usual_key(pickle, &offered)?,
    };
    let Some(state) = find(pickle, key) else {
        let problem = format!(": it has no such key{}", those_with_tensors(&offered));
        return Err(Error::invalid(diagnostic!(JobOption::Key.set_to(key), problem)));
    };
    if children(pickle, state).is_none() {
        let problem = no_container(pickle, state);
        return Err(invalid!("under {key:?}, {problem}{}", those_with_tensors(&offered)));
    }
    let mut walk = Walk { pickle, tensors: Vec::new(), left_out: Vec::new(), values: 0, bytes: 0 };
    walk.visit("", state, 0)?;
    if walk.tensors.is_empty() && key != WHOLE {
        return Err(invalid!("it has no tensors under {key:?}{}", those_with_tensors(&offered)));
    }
    let is_asked = asked.is_some() && !is_plain;
    let choice = Choice {
        is_asked,
        guessed_key: (!is_asked && key != WHOLE).then(|| key.into()),
        other_keys: quoted(offered.iter().filter(|it| *it != key)),
        left_out: quoted(walk.left_out.iter()),
    };
    Ok(State { tensors: walk.tensors, choice })
}

fn usual_key(pickle: &Pickle, offered: &[String]) -> Result<&'static str> {
    let usual = || USUAL_KEYS.into_iter().filter_map(|key| Some((key, find(pickle, key)?)));
    if let Some((key, _)) = usual().find(|&(_, it)| holds_tensors(pickle, it)) {
        return Ok(key);
    }
    // A pickled module is refused by its class, so that an optimizer or a loss does not pass for it.
    if let Some((key, _)) = usual().find(|&(_, it)| is_foreign(pickle, it)) {
        return Ok(key);
    }
    if !offered.is_empty() {
        return Err(Error::invalid(diagnostic!(
            format!("it has tensors under {}; choose with ", quoted(offered.iter())),
            JobOption::Key
        )));
    }
    Ok(WHOLE)
}

fn is_foreign(pickle: &Pickle, value: Value) -> bool {
    pickle.call(value).is_some() && !is_tensor(pickle, value) && pickle.items(value).is_none()
}

fn no_container(pickle: &Pickle, value: Value) -> Error {
    match pickle.call(value) {
        Some((class, _)) if is_foreign(pickle, value) => {
            invalid!("it is an object of {class}, whose code is never run; save its state_dict()")
        }
        _ => invalid!("it is no dict of tensors"),
    }
}

fn those_with_tensors(offered: &[String]) -> String {
    match offered {
        [] => String::new(),
        _ => format!("; there are tensors under {}", quoted(offered.iter())),
    }
}

/// The keys at the top that a user may mean.
fn offered_keys(pickle: &Pickle) -> Vec<String> {
    let top = children(pickle, pickle.root).into_iter().flatten();
    let containers = top.filter(|&(_, value)| !is_tensor(pickle, value)).take(MOST_OFFERED);
    let holding = containers.filter(|&(_, value)| holds_tensors(pickle, value));
    holding.filter_map(|(key, _)| name(pickle, key)).collect()
}

/// Whether a tensor is among the first values under a container, level by level.
fn holds_tensors(pickle: &Pickle, container: Value) -> bool {
    let mut seen = vec![container];
    let mut next = 0;
    while let Some(&value) = seen.get(next) {
        let inner = children(pickle, value).into_iter().flatten().map(|(_, child)| child);
        seen.extend(inner.take(MOST_LOOKED_AT - seen.len()));
        next += 1;
    }
    seen[1..].iter().any(|&value| is_tensor(pickle, value))
}

/// The keys and values of a dict, or the places and values of a list.
fn children(
    pickle: &Pickle,
    container: Value,
) -> Option<Box<dyn Iterator<Item = (Value, Value)> + '_>> {
    if let Some(values) = pickle.sequence(container) {
        return Some(Box::new((0..).map(Value::Int).zip(values.iter().copied())));
    }
    Some(Box::new(pickle.items(container)?.map_into()))
}

fn name(pickle: &Pickle, key: Value) -> Option<String> {
    match key {
        Value::Int(number) => Some(number.to_string()),
        _ => pickle.text(key).map(str::to_owned),
    }
}

/// The value under a key, or under several that are joined by dots. A key may hold dots itself.
fn find(pickle: &Pickle, path: &str) -> Option<Value> {
    let mut found = pickle.root;
    if path == WHOLE {
        return Some(found);
    }
    let mut rest = path;
    loop {
        let fitting = children(pickle, found)?.filter_map(|(key, value)| {
            let after = rest.strip_prefix(&name(pickle, key)?)?;
            (after.is_empty() || after.starts_with('.')).then_some((after, value))
        });
        let (after, value) = fitting.min_by_key(|(after, _)| after.len())?;
        let Some(further) = after.strip_prefix('.') else { return Some(value) };
        found = value;
        rest = further;
    }
}

/// Names the values under a container by their keys, joined by dots.
struct Walk<'p> {
    pickle: &'p Pickle,
    tensors: Vec<(String, Value)>,
    /// The names of what is no tensor.
    left_out: Vec<String>,
    /// How many values have been visited, and the bytes of their names.
    values: usize,
    bytes: usize,
}

impl Walk<'_> {
    fn visit(&mut self, path: &str, value: Value, depth: usize) -> Result<()> {
        self.values += 1;
        self.bytes += path.len();
        require!(self.values <= MOST_VALUES, "its state is over the limit of 1,000,000 values");
        require!(path.len() <= MOST_NAME_BYTES, "a name is over the limit of 4,096 bytes");
        require!(self.bytes as u64 <= MOST_HEADER_BYTES, "its names are over the limit of 100 MB");
        if is_tensor(self.pickle, value) {
            require!(self.tensors.len() < MOST_TENSORS, "{TOO_MANY_TENSORS}");
            self.tensors.push((path.into(), value));
            return Ok(());
        }
        let Some(children) = children(self.pickle, value) else {
            self.left_out.push(path.into());
            return Ok(());
        };
        require!(depth < MOST_DEPTH, "its state is nested over the limit of 32 levels");
        for (key, child) in children {
            let Some(name) = name(self.pickle, key).filter(|name| !name.is_empty()) else {
                return Err(invalid!(
                    "a key in its state is no number or text of 1 to 4,096 bytes"
                ));
            };
            let path = if path.is_empty() { name } else { format!("{path}.{name}") };
            self.visit(&path, child, depth + 1)?;
        }
        Ok(())
    }
}
