//! Programs as trees, which print as the language and which the interpreter runs.

use std::fmt::{Display, Formatter, Result};

use itertools::Itertools;

/// A call, or with no arguments a name or a number.
///
/// A function may end in `:by` (the last argument has the labels), `:keys` (it has keys), `:peers` (it has the peers) or
/// `:extra` (it reduces the groups or the peers). Those of matrices end in the axis that they work along.
#[derive(Clone)]
pub struct Expression {
    pub function: String,
    pub arguments: Vec<Expression>,
}

pub enum Statement {
    Assign(String, Expression),
    /// The condition is a leading `while` or a trailing `until`.
    Repeat {
        count: u8,
        body: Vec<Statement>,
        condition: Option<(&'static str, Expression)>,
    },
}

impl Expression {
    pub const GROUPS: usize = 2;
    /// The numbers of the parameter `q`.
    pub const LIST: [f64; 3] = [0.8, 0.0, 0.3];
}

pub fn call<const N: usize>(function: &str, arguments: [Expression; N]) -> Expression {
    Expression { function: function.into(), arguments: arguments.into() }
}

impl Display for Expression {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let (name, variant) = self.function.split_once(':').unwrap_or((&self.function, ""));
        let (arguments, by) = match self.arguments.split_last() {
            Some((labels, rest)) if variant == "by" => {
                (rest, format!(", by = {labels}, groups = {}", Self::GROUPS))
            }
            Some((keys, rest)) if variant == "keys" => (rest, format!(", by = {keys}")),
            _ => (&self.arguments[..], String::new()),
        };
        match (name, arguments) {
            (_, []) => write!(f, "{name}"),
            ("-" | "not", [x]) => write!(f, "({name} {x})"),
            ("+" | "-" | "*" | "/" | "^" | "<" | ">=" | "==" | "and" | "or", [x, y]) => {
                write!(f, "({x} {name} {y})")
            }
            ("sum" | "mean" | "median", [x, weights]) => {
                write!(f, "{name}({x}, weights = {weights}{by})")
            }
            ("line_sum" | "line_max" | "line_rank", [x, axis]) => {
                write!(f, "{name}({x}, axis = {axis})")
            }
            _ => write!(f, "{name}({}{by})", arguments.iter().format(", ")),
        }
    }
}

impl Display for Statement {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Assign(name, value) => writeln!(f, "{name} = {value}"),
            Self::Repeat { count, body, condition } => {
                let [leading, trailing] = ["while", "until"].map(|wanted| match condition {
                    Some((word, condition)) if *word == wanted => format!(" {word} {condition}"),
                    _ => String::new(),
                });
                writeln!(f, "repeat {count}{leading} {{\n{}}}{trailing}", body.iter().format(""))
            }
        }
    }
}
