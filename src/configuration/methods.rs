//! mergekit's methods: which models each takes, and which parameter of its recipe each key sets.

#[derive(Debug)]
pub(super) struct Method {
    /// It is also the name of its recipe.
    pub name: &'static str,
    pub base: Base,
    pub rows: Rows,
    pub keys: &'static [Key],
    /// The parameters that are always set to true, which give a recipe mergekit's meaning.
    pub switches: &'static [&'static str],
}

/// What the base model is to a method.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Base {
    Required,
    Optional,
    /// One more model.
    Row,
    /// Only the model whose config and tokenizer the result has.
    Template,
}

/// How many models a method takes, beside a base that is no row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Rows {
    /// A slice that has fewer than another is filled up with rows that change nothing.
    Any,
    /// One. If a slice has only the base, that stays as it is.
    One,
    Two,
    /// Every slice needs the same number.
    Even,
}

#[derive(Debug)]
pub(super) struct Key {
    pub name: &'static str,
    /// There is none for a key that changes no result.
    pub parameter: Option<&'static str>,
    pub is_per_model: bool,
    pub default: Option<f64>,
    /// mergekit treats a greater number as this one.
    pub most: f64,
}

const fn shared(name: &'static str, parameter: &'static str, default: f64) -> Key {
    let parameter = Some(parameter);
    Key { name, parameter, is_per_model: false, default: Some(default), most: f64::INFINITY }
}

const fn per_model(name: &'static str, default: f64) -> Key {
    Key { is_per_model: true, ..shared(name, name, default) }
}

const fn without_effect(name: &'static str) -> Key {
    Key { parameter: None, ..shared(name, name, 0.0) }
}

const fn normalize(default: bool) -> Key {
    shared("normalize", "normalize", default as u8 as f64)
}

const fn rescale(default: bool) -> Key {
    shared("rescale", "rescale", default as u8 as f64)
}

pub(super) const WEIGHT: Key =
    Key { parameter: Some("factors"), default: None, ..per_model("weight", 0.0) };
const T: Key = Key { default: None, ..shared("t", "t", 0.0) };
const DENSITY: Key = Key { most: 1.0, ..per_model("density", 1.0) };
const LAMBDA: Key = shared("lambda", "scale", 1.0);
const MASK: Key = without_effect("int8_mask");
const GAMMA: Key = per_model("gamma", 0.01);
const SPREAD: Key = per_model("epsilon", 0.15);
const LEAST_CHANGE: Key = shared("epsilon", "epsilon", 1e-5);

const DARE: &[Key] = &[WEIGHT, DENSITY, LAMBDA, MASK, normalize(false), rescale(true)];
const BREADCRUMBS: &[Key] =
    &[WEIGHT, DENSITY, GAMMA, LAMBDA, MASK, normalize(false), rescale(false)];

const fn method(name: &'static str, base: Base, rows: Rows, keys: &'static [Key]) -> Method {
    Method { name, base, rows, keys, switches: &[] }
}

const fn of_changes(name: &'static str, keys: &'static [Key]) -> Method {
    method(name, Base::Required, Rows::Any, keys)
}

pub(super) const METHODS: &[Method] = &[
    method("linear", Base::Row, Rows::Any, &[WEIGHT, normalize(true)]),
    method("slerp", Base::Required, Rows::One, &[T]),
    method(
        "nuslerp",
        Base::Optional,
        Rows::Two,
        &[
            WEIGHT,
            shared("nuslerp_flatten", "flatten", 1.0),
            shared("nuslerp_row_wise", "row_wise", 0.0),
        ],
    ),
    method(
        "multislerp",
        Base::Optional,
        Rows::Any,
        &[WEIGHT, shared("normalize_weights", "normalize", 1.0), shared("eps", "epsilon", 1e-8)],
    ),
    method(
        "karcher",
        Base::Row,
        Rows::Even,
        &[shared("max_iter", "steps", 10.0), shared("tol", "tolerance", 1e-5)],
    ),
    of_changes(
        "task_arithmetic",
        &[
            WEIGHT,
            LAMBDA,
            MASK,
            normalize(false),
            without_effect("rescale"),
            Key { is_per_model: true, ..without_effect("density") },
        ],
    ),
    Method {
        switches: &["exact"],
        ..of_changes("ties", &[WEIGHT, DENSITY, LAMBDA, MASK, normalize(true), rescale(false)])
    },
    of_changes("dare_linear", DARE),
    of_changes("dare_ties", DARE),
    of_changes("breadcrumbs", BREADCRUMBS),
    of_changes("breadcrumbs_ties", BREADCRUMBS),
    of_changes("della", &[WEIGHT, DENSITY, SPREAD, LAMBDA, MASK, normalize(true), rescale(true)]),
    of_changes(
        "della_linear",
        &[WEIGHT, DENSITY, SPREAD, LAMBDA, MASK, normalize(false), rescale(true)],
    ),
    method("model_stock", Base::Required, Rows::Even, &[shared("filter_wise", "filter_wise", 0.0)]),
    method(
        "sce",
        Base::Required,
        Rows::Even,
        &[Key { most: 1.0, ..shared("select_topk", "density", 1.0) }, MASK],
    ),
    method("arcee_fusion", Base::Required, Rows::One, &[]),
    method("nearswap", Base::Required, Rows::One, &[T]),
    of_changes("ram", &[LEAST_CHANGE]),
    of_changes("ramplus_tl", &[LEAST_CHANGE, shared("r", "r", 0.1), shared("alpha", "alpha", 0.2)]),
    method("passthrough", Base::Template, Rows::One, &[per_model("scale", 1.0)]),
];
