//! Maps a call in the text to a method of [`Expr`].

use itertools::Itertools;

use super::{Dynamic, Expr, ProgramError, error::abridged};
use crate::suggestion;

type Value<'b> = Expr<'b, Dynamic>;

pub(super) struct Argument<'s, 'b> {
    pub name: Option<&'s str>,
    pub value: Value<'b>,
}

struct Function {
    name: &'static str,
    required: &'static [&'static str],
    takes_weights: bool,
    /// Gets the required arguments, then the weights if they are given.
    call: for<'b> fn(&[Value<'b>]) -> Value<'b>,
}

macro_rules! functions {
    ($($name:literal ($($parameter:ident),*) $(or $weighted:ident)? => $body:expr,)*) => {
        &[$(Function {
            name: $name,
            required: &[$(stringify!($parameter)),*],
            takes_weights: !stringify!($($weighted)?).is_empty(),
            call: |arguments| match *arguments {
                [$($parameter),*] => $body.dynamic(),
                $([x, weights] => x.$weighted(weights),)?
                _ => unreachable!("the arguments were counted"),
            },
        }),*]
    };
}

const FUNCTIONS: &[Function] = functions! {
    "abs"(x) => x.abs(),
    "sqrt"(x) => x.sqrt(),
    "exp"(x) => x.exp(),
    "log"(x) => x.log(),
    "log1p"(x) => x.log1p(),
    "floor"(x) => x.floor(),
    "sign"(x) => x.sign(),
    "sigmoid"(x) => x.sigmoid(),
    "minimum"(a, b) => a.minimum(b),
    "maximum"(a, b) => a.maximum(b),
    "where"(condition, yes, no) => condition.select(yes, no),
    "sum"(x) or weighted_sum => x.sum(),
    "mean"(x) or weighted_mean => x.mean(),
    "min"(x) => x.min(),
    "max"(x) => x.max(),
    "count"(x) => x.count(),
    "variance"(x) => x.variance(),
    "median"(x) => x.median(),
    "quantile"(x, q) => x.quantile(q),
    "trimmed_mean"(x, trim_count) => x.trimmed_mean(trim_count),
    "row_sum"(x) => x.row_sum(),
    "row_norm"(x) => x.row_norm(),
    "row_min"(x) => x.row_min(),
    "row_max"(x) => x.row_max(),
    "row_argmin"(x) => x.row_argmin(),
    "dot"(a, b) => a.dot(b),
    "zeros"(x) => x.zeros(),
    "rows"(x) => x.rows(),
    "size"(x) => x.size(),
    "given"(x) => x.given(),
};

pub(super) fn exists(name: &str) -> bool {
    FUNCTIONS.iter().any(|function| function.name == name)
}

pub(super) fn unknown(name: &str) -> ProgramError {
    let mistake = ProgramError::new(format!("there is no function `{}`", abridged(name)));
    let names = FUNCTIONS.iter().map(|function| function.name).chain(["aggregate"]);
    let likely = match name {
        "avg" | "average" => Some("mean"),
        "var" => Some("variance"),
        "std" | "stddev" => Some("sqrt(variance(x))"),
        "norm" => Some("row_norm"),
        "argmin" => Some("row_argmin"),
        "argmax" | "row_argmax" => Some("row_argmin(-x)"),
        "row_mean" => Some("row_sum(x) / size(x)"),
        "clip" | "clamp" => Some("minimum(maximum(x, low), high)"),
        "percentile" => Some("quantile"),
        "pow" => Some("x ^ y"),
        "len" => Some("rows"),
        "ln" => Some("log"),
        _ => suggestion(name, names),
    };
    match likely {
        Some(likely) => mistake.help(format!("did you mean `{likely}`?")),
        None => mistake,
    }
}

pub(super) fn call<'b>(
    name: &str,
    arguments: &[Argument<'_, 'b>],
) -> Result<Value<'b>, ProgramError> {
    let function = FUNCTIONS.iter().find(|f| f.name == name).ok_or_else(|| unknown(name))?;
    let weights = if function.takes_weights { ", weights = w" } else { "" };
    let usage = format!("write `{name}({}{weights})`", function.required.join(", "));
    let mistake = |message: String| ProgramError::new(message).help(&usage);
    let positional = arguments.iter().take_while(|argument| argument.name.is_none()).count();
    if positional > function.required.len() {
        let mistake = mistake(format!("`{name}` has too many arguments"));
        return Err(match name {
            "min" | "max" => mistake.help(format!("`{name}imum(a, b)` compares two values")),
            _ => mistake,
        });
    }
    let names = function.required.iter().chain(function.takes_weights.then_some(&"weights"));
    let mut slots = names.map(|&name| (name, None)).collect_vec();
    for (position, argument) in arguments.iter().enumerate() {
        let given = match argument.name {
            None if position < positional => function.required[position],
            None => return Err(mistake("an argument without a name follows a named one".into())),
            Some(given) => given,
        };
        let Some((_, slot)) = slots.iter_mut().find(|(name, _)| *name == given) else {
            return Err(mistake(format!("`{name}` takes no `{}`", abridged(given))));
        };
        if slot.replace(argument.value).is_some() {
            return Err(mistake(format!("`{given}` is given twice")));
        }
    }
    if let Some((missing, _)) = slots[..function.required.len()].iter().find(|s| s.1.is_none()) {
        return Err(mistake(format!("`{name}` needs its argument `{missing}`")));
    }
    Ok((function.call)(&slots.into_iter().filter_map(|(_, value)| value).collect_vec()))
}

/// `aggregate("uri", x, weights = w, name = value)`, given the arguments after the URI.
pub(super) fn aggregate<'b>(
    uri: &str,
    arguments: &[Argument<'_, 'b>],
) -> Result<Value<'b>, ProgramError> {
    let mistake = || {
        ProgramError::new("`aggregate` takes a URI, a value, and then named arguments, each once")
            .help("write `aggregate(\"uri\", X, weights = w, name = 1)`")
    };
    let [Argument { name: None, value }, named @ ..] = arguments else { return Err(mistake()) };
    let named: Option<Vec<_>> = named.iter().map(|a| Some((a.name?, a.value))).collect();
    let mut named = named.filter(|n| n.iter().map(|n| n.0).all_unique()).ok_or_else(mistake)?;
    let weights =
        named.iter().position(|(name, _)| *name == "weights").map(|at| named.remove(at).1);
    Ok(value.aggregate(uri, weights, &named))
}
