//! Each error of the library as its class in `aggplan._errors`.

use aggplan::{Advice, Diagnostic, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::{exceptions::PyException, import_exception, prelude::*};

import_exception!(aggplan._errors, Error);
import_exception!(aggplan._errors, BudgetError);
import_exception!(aggplan._errors, ClusterError);
import_exception!(aggplan._errors, FileError);
import_exception!(aggplan._errors, InputError);
import_exception!(aggplan._errors, NonFiniteError);
import_exception!(aggplan._errors, ProgramError);
import_exception!(aggplan._errors, RangeError);
import_exception!(aggplan._errors, ParameterError);
import_exception!(aggplan._errors, RequireError);
import_exception!(aggplan._errors, RowError);
import_exception!(aggplan._errors, StalePinError);
import_exception!(aggplan._errors, WaitTimeoutError);

/// An option as it is given in a call, such as `missing="drop"`.
pub fn in_keywords(advice: &Advice) -> String {
    let keyword = match advice.option() {
        "input" => "inputs",
        "param" => "params",
        option => option,
    };
    let Some(value) = advice.value() else {
        let is_switch = matches!(keyword, "force" | "stack" | "concat" | "sort" | "reproducible");
        return if is_switch { format!("{keyword}=True") } else { format!("`{keyword}`") };
    };
    match keyword {
        "inputs" | "params" => match value.split_once('=') {
            Some((name, _)) => format!("{keyword}={{{name:?}: ...}}"),
            None => format!("{keyword}[{value:?}]"),
        },
        "header" if value == "true" => "header=True".into(),
        "header" => "header=False".into(),
        "last" => format!("last={value}"),
        _ => format!("{keyword}={value:?}"),
    }
}

/// The exception for an error, with the attributes that say what it is about.
pub fn raised(error: impl Into<aggplan::Error>) -> PyErr {
    let error = error.into();
    let diagnostic = error.diagnostic();
    let exception = of_class(error, diagnostic.worded(in_keywords));
    Python::attach(|py| {
        // An exception of the caller's own is passed on as it is.
        if !exception.is_instance_of::<Error>(py) {
            return exception;
        }
        describe(exception.value(py), &diagnostic).err().unwrap_or(exception)
    })
}

/// Sets the attributes that are known. The class has `None` for the others.
fn describe(exception: &Bound<'_, PyAny>, diagnostic: &Diagnostic) -> PyResult<()> {
    let names = [
        ("input", diagnostic.input()),
        ("parameter", diagnostic.parameter()),
        ("row", diagnostic.row_name()),
        ("tensor", diagnostic.tensor()),
        ("column", diagnostic.column()),
        ("option", diagnostic.option()),
    ];
    for (attribute, name) in names {
        if let Some(name) = name {
            exception.setattr(attribute, name)?;
        }
    }
    let unnamed_row = if diagnostic.row_name().is_some() { None } else { diagnostic.row() };
    let numbers =
        [("row", unnamed_row), ("position", diagnostic.row()), ("line", diagnostic.line())];
    for (attribute, number) in numbers {
        if let Some(number) = number {
            exception.setattr(attribute, number)?;
        }
    }
    Ok(())
}

fn of_class(error: aggplan::Error, message: String) -> PyErr {
    match error {
        aggplan::Error::Program(_) => ProgramError::new_err(message),
        aggplan::Error::Invalid(_) => match error.kind() {
            ErrorKind::Row => RowError::new_err(message),
            ErrorKind::Requirement => RequireError::new_err(message),
            ErrorKind::Parameter => ParameterError::new_err(message),
            ErrorKind::StalePin => StalePinError::new_err(message),
            _ => InputError::new_err(message),
        },
        aggplan::Error::Timeout(_) => WaitTimeoutError::new_err(message),
        aggplan::Error::Io { .. } => FileError::new_err(message),
        aggplan::Error::NonFinite(_) => NonFiniteError::new_err(message),
        aggplan::Error::Overflow(_) => RangeError::new_err(message),
        aggplan::Error::Budget { least_bytes, .. } => BudgetError::new_err((message, least_bytes)),
        aggplan::Error::Cluster(cause) => Python::attach(|py| match cause.downcast::<PyErr>() {
            Ok(interrupt) if !interrupt.is_instance_of::<PyException>(py) => *interrupt,
            cause => {
                let error = ClusterError::new_err(message);
                error.set_cause(py, cause.ok().map(|cause| *cause));
                error
            }
        }),
        // What Python raised while it gave the columns of a frame.
        aggplan::Error::Source(cause) => match cause.downcast::<PyErr>() {
            Ok(own) => *own,
            Err(_) => Error::new_err(message),
        },
        _ => Error::new_err(message),
    }
}

/// Works without the GIL. A panic becomes an `aggplan.Error`, which a server's handlers catch.
pub fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> aggplan::Result<T> + Send,
) -> PyResult<T> {
    let caught = || catch_unwind(AssertUnwindSafe(work));
    py.detach(|| caught().unwrap_or_else(|panic| Err(aggplan::Error::of_panic(&*panic))))
        .map_err(raised)
}
