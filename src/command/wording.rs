//! How the command spells the options that messages name.

use crate::Advice;

/// An option as it is typed on a command line, such as `--missing drop`.
pub fn in_flags(advice: &Advice) -> String {
    let flag = match advice.option() {
        "input" => "-i".into(),
        "param" => "-p".into(),
        "output" => "-o".into(),
        option => format!("--{}", option.replace('_', "-")),
    };
    let Some(value) = advice.value() else { return flag };
    match advice.option() {
        "header" if value == "false" => "--no-header".into(),
        "header" => flag,
        "delimiter" if value == "\t" => format!("{flag} tab"),
        // A shell would take these apart.
        "delimiter" if value != "," => format!("{flag} '{value}'"),
        "exclude" => format!("{flag} '{value}'"),
        _ => format!("{flag} {value}"),
    }
}
