//! Maps a call in the text to a method of [`Expr`](super::Expr).

use itertools::Itertools;

use super::{ProgramError, error::abridged, expression::DynamicExpr};
use crate::suggestion;

pub(super) struct Argument<'s, 'b> {
    pub name: Option<&'s str>,
    pub value: DynamicExpr<'b>,
}

struct Function {
    name: &'static str,
    required: &'static [&'static str],
    optional: &'static [&'static str],
    /// Whether it is an aggregate across rows, which also takes `by` and `groups`. All that it
    /// takes beside the required arguments is given by name.
    is_across_rows: bool,
    call: for<'b> fn(&[Option<DynamicExpr<'b>>]) -> DynamicExpr<'b>,
}

/// The arguments that a function takes.
pub(super) struct Signature<'n> {
    pub names: &'n [&'n str],
    /// So many of the first must be given.
    pub required: usize,
    /// So many of the first may be given without their names.
    pub positional: usize,
}

impl Function {
    /// A call with all its arguments, as in `mean(x, weights = w)`.
    fn usage(&self) -> String {
        let required = self.required.iter().map(|&name| name.to_string());
        let optional = self.optional.iter().map(|&name| format!("{name} = {}", &name[..1]));
        format!("{}({})", self.name, required.chain(optional).join(", "))
    }
}

macro_rules! functions {
    ($($name:literal ($($required:ident),* $(; $($optional:ident),*)?) $($by:ident)? => $body:expr,)*) => {
        &[$(Function {
            name: $name,
            required: &[$(stringify!($required)),*],
            optional: &[$($(stringify!($optional)),*)?],
            is_across_rows: !stringify!($($by)?).is_empty(),
            call: |arguments| match *arguments {
                [$(Some($required),)* $($($optional,)*)? ..] => $body.dynamic(),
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
    "sin"(x) => x.sin(),
    "cos"(x) => x.cos(),
    "acos"(x) => x.acos(),
    "erfc"(x) => x.erfc(),
    "minimum"(a, b) => a.minimum(b),
    "maximum"(a, b) => a.maximum(b),
    "where"(condition, yes, no) => condition.select(yes, no),
    "sum"(x; weights) by => weights.map_or_else(|| x.sum(), |weights| x.weighted_sum(weights)),
    "mean"(x; weights) by => weights.map_or_else(|| x.mean(), |weights| x.weighted_mean(weights)),
    "min"(x) by => x.min(),
    "max"(x) by => x.max(),
    "count"(x) by => x.count(),
    "variance"(x) by => x.variance(),
    "median"(x; weights) by => weights.map_or_else(|| x.median(), |weights| x.weighted_median(weights)),
    "quantile"(x, q; weights) by => weights.map_or_else(|| x.quantile(q), |weights| x.weighted_quantile(q, weights)),
    "histogram"(x, bins, low, high; weights) by => x.histogram(bins, low, high, weights),
    "trimmed_mean"(x, trim_count) by => x.trimmed_mean(trim_count),
    "mean_near_median"(x, count) by => x.mean_near_median(count),
    "last"(x) by => x.last(),
    "exact_sum"(x) by => x.exact_sum(),
    "exact_mean"(x; weights) by => x.exact_mean(weights.unwrap_or_else(|| x.operand(1.0))),
    "row_kth"(x, k) => x.row_kth(k),
    "tensor_sum"(x) => x.tensor_sum(),
    "tensor_mean"(x) => x.tensor_mean(),
    "tensor_min"(x) => x.tensor_min(),
    "tensor_max"(x) => x.tensor_max(),
    "tensor_norm"(x) => x.tensor_norm(),
    "tensor_dot"(a, b) => a.tensor_dot(b),
    "tensor_kth"(x, k) => x.tensor_kth(k),
    "tensor_top"(x, k) => x.tensor_top(k),
    "line_sum"(x; axis) => x.line_sum(or_last(x, axis)),
    "line_max"(x; axis) => x.line_max(or_last(x, axis)),
    "line_rank"(x; axis) => x.line_rank(or_last(x, axis)),
    "line_size"(x; axis) => x.line_size(or_last(x, axis)),
    "tensor_size"(x) => x.tensor_size(),
    "row_sum"(x) => x.row_sum(),
    "row_norm"(x) => x.row_norm(),
    "row_min"(x) => x.row_min(),
    "row_max"(x) => x.row_max(),
    "row_argmin"(x) => x.row_argmin(),
    "dot"(a, b) => a.dot(b),
    "sqdist"(a, b) => a.sqdist(b),
    "rank"(x; then) => x.rank(then),
    "row_rank"(x; then) => x.row_rank(then),
    "transpose"(x) => x.transpose(),
    "crossprod"(a; b) => a.crossprod(b.unwrap_or(a)),
    "covariance"(x) => x.covariance(),
    "product"(a, b) => a.product(b),
    "as_rows"(x) => x.as_rows(),
    "as_columns"(x) => x.as_columns(),
    "identity"(like) => like.identity(),
    "solve"(a, b) => a.solve(b),
    "eigenvectors"(a; count) => a.eigenvectors(count),
    "eigenvalues"(a; count) => a.eigenvalues(count),
    "orthonormalize"(x) => x.orthonormalize(),
    "index"(x) => x.index(),
    "random"(like; seed, round) => like.random(or_zero(like, seed), or_zero(like, round)),
    "gaussian"(like) => like.gaussian(),
    "zeros"(x; groups) => groups.map_or_else(|| x.zeros().dynamic(), |groups| x.zeros_for_groups(groups)),
    "range"(length) => length.builder.range(length),
    "rows"(x) => x.rows(),
    "size"(x) => x.size(),
    "given"(x) => x.given(),
};

const GROUPING: [&str; 2] = ["by", "groups"];

fn or_zero<'b>(beside: DynamicExpr<'b>, value: Option<DynamicExpr<'b>>) -> DynamicExpr<'b> {
    value.unwrap_or_else(|| beside.operand(0.0))
}

fn or_last<'b>(beside: DynamicExpr<'b>, axis: Option<DynamicExpr<'b>>) -> DynamicExpr<'b> {
    axis.unwrap_or_else(|| beside.operand(-1.0))
}

/// Applies the arguments `by` and `groups` to an aggregate across rows.
fn grouped<'b>(
    value: DynamicExpr<'b>,
    by: Option<DynamicExpr<'b>>,
    groups: Option<DynamicExpr<'b>>,
) -> Result<DynamicExpr<'b>, ProgramError> {
    match (by, groups) {
        (None, None) => Ok(value),
        (Some(by), Some(groups)) => Ok(value.by(by, groups)),
        (Some(keys), None) => Ok(value.by_keys(keys)),
        _ => Err(ProgramError::new("`groups` needs `by`")
            .help("write `by = labels, groups = k`, for labels from 0 to k - 1")),
    }
}

pub(super) fn exists(name: &str) -> bool {
    FUNCTIONS.iter().any(|function| function.name == name)
}

pub(super) fn unknown(name: &str) -> ProgramError {
    let mistake = ProgramError::new(format!("there is no function `{}`", abridged(name)));
    let names = FUNCTIONS.iter().map(|function| function.name).chain(["aggregate", "matches"]);
    let likely = match name {
        "avg" | "average" => Some("mean"),
        "var" => Some("variance"),
        "std" | "stddev" => Some("sqrt(variance(x))"),
        "norm" => Some("row_norm"),
        "line_norm" => Some("sqrt(line_sum(x * x))"),
        "line_dot" => Some("line_sum(a * b)"),
        "topk" | "top_k" => Some("tensor_top"),
        "argmin" => Some("row_argmin"),
        "argmax" | "row_argmax" => Some("row_argmin(-x)"),
        "row_mean" => Some("row_sum(x) / size(x)"),
        "clip" | "clamp" => Some("minimum(maximum(x, low), high)"),
        "percentile" => Some("quantile"),
        "pow" => Some("x ^ y"),
        "len" => Some("rows"),
        "arccos" => Some("acos"),
        "normal" | "randn" => Some("gaussian"),
        "erf" => Some("1 - erfc(x)"),
        "matmul" => Some("product"),
        "cov" => Some("covariance"),
        "gram" => Some("dot(X, transpose(X))"),
        "eye" => Some("identity"),
        "inv" | "inverse" => Some("solve(a, identity(a))"),
        "diag" | "diagonal" => Some("sum(a * identity(a))"),
        "eig" | "eigh" | "svd" => Some("eigenvectors"),
        "qr" => Some("orthonormalize"),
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
) -> Result<DynamicExpr<'b>, ProgramError> {
    let function = FUNCTIONS.iter().find(|f| f.name == name).ok_or_else(|| unknown(name))?;
    let Function { required, optional, is_across_rows, call, .. } = *function;
    let mut names = [required, optional].concat();
    if is_across_rows {
        names.extend(GROUPING);
    }
    let positional = if is_across_rows { required.len() } else { names.len() };
    let signature = Signature { names: &names, required: required.len(), positional };
    if matches!(name, "min" | "max") && arguments.get(1).is_some_and(|it| it.name.is_none()) {
        let mistake = ProgramError::new(format!("`{name}` has too many arguments"));
        return Err(mistake.help(format!("`{name}imum(a, b)` compares two values")));
    }
    let values = matched(name, &signature, arguments)
        .map_err(|mistake| mistake.help(format!("write `{}`", function.usage())))?;
    match values[..] {
        [.., by, groups] if is_across_rows => grouped(call(&values), by, groups),
        _ => Ok(call(&values)),
    }
}

/// The argument for each name of the signature, if it is given.
pub(super) fn matched<'b>(
    function: &str,
    signature: &Signature<'_>,
    arguments: &[Argument<'_, 'b>],
) -> Result<Vec<Option<DynamicExpr<'b>>>, ProgramError> {
    let Signature { names, required, positional } = *signature;
    let function = abridged(function);
    let mistake = |message: String| Err(ProgramError::new(message));
    let unnamed = arguments.iter().take_while(|argument| argument.name.is_none()).count();
    if unnamed > positional {
        return mistake(format!("`{function}` has too many arguments"));
    }
    let mut values = vec![None; names.len()];
    for (position, argument) in arguments.iter().enumerate() {
        let given = match argument.name {
            None if position < unnamed => names[position],
            None => return mistake("an argument without a name follows a named one".into()),
            Some(given) => given,
        };
        let Some(at) = names.iter().position(|&name| name == given) else {
            return mistake(format!("`{function}` takes no `{}`", abridged(given)));
        };
        if values[at].replace(argument.value).is_some() {
            return mistake(format!("`{given}` is given twice"));
        }
    }
    match values[..required].iter().position(Option::is_none) {
        Some(at) => mistake(format!("`{function}` needs its argument `{}`", names[at])),
        None => Ok(values),
    }
}

/// `aggregate("uri", x, weights = w, name = value)`, given the arguments after the URI.
pub(super) fn aggregate<'b>(
    uri: &str,
    arguments: &[Argument<'_, 'b>],
) -> Result<DynamicExpr<'b>, ProgramError> {
    let mistake = || {
        ProgramError::new("`aggregate` takes a URI, a value, and then named arguments, each once")
            .help("write `aggregate(\"uri\", X, weights = w, name = 1)`")
    };
    let [Argument { name: None, value }, named @ ..] = arguments else { return Err(mistake()) };
    if !named.iter().map(|argument| argument.name).all_unique() {
        return Err(mistake());
    }
    let mut weights = None;
    let mut by = None;
    let mut groups = None;
    let mut parameters = Vec::new();
    for argument in named {
        match argument.name.ok_or_else(mistake)? {
            "weights" => weights = Some(argument.value),
            "by" => by = Some(argument.value),
            "groups" => groups = Some(argument.value),
            name => parameters.push((name, argument.value)),
        }
    }
    grouped(value.aggregate(uri, weights, &parameters), by, groups)
}
