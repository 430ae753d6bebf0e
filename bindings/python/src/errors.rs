//! Each error of the library as its class in `aggplan._errors`.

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

pub fn raised(error: impl Into<aggplan::Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match error {
        aggplan::Error::Program(_) => ProgramError::new_err(message),
        aggplan::Error::Invalid(_) => InputError::new_err(message),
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
