//! How Java spells the options that messages name.

use aggplan::Advice;

/// An option as it is given to a `Job`, such as `option("missing", "drop")`.
pub fn in_calls(advice: &Advice) -> String {
    let option = advice.option().replace('_', "-");
    let has_own_method = matches!(&*option, "input" | "param" | "output");
    let Some(value) = advice.value() else {
        return if has_own_method {
            format!("Job.{option}")
        } else {
            format!("option({option:?})")
        };
    };
    match &*option {
        "input" | "param" => {
            let (name, _) = value.split_once('=').unwrap_or((value, ""));
            format!("{option}({name:?}, ...)")
        }
        "header" if value == "true" => "option(\"header\")".into(),
        "header" => "option(\"no-header\")".into(),
        _ => format!("option({option:?}, {value:?})"),
    }
}
