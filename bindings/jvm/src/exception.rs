//! Each error of the library as an `AggplanException`.

use aggplan::ErrorKind;
use jni::{
    Env, JValue, jni_sig, jni_str,
    objects::{JObject, JThrowable},
};

use crate::{iterator::Thrown, wording::in_calls};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", .0.diagnostic().worded(in_calls))]
    Job(#[from] aggplan::Error),
    #[error(transparent)]
    Jni(#[from] jni::errors::Error),
}

pub fn throw(env: &mut Env<'_>, failure: &Failure) -> jni::errors::Result<()> {
    // One that is pending, such as an OutOfMemoryError, is the cause as well.
    let pending = env.exception_occurred().unwrap_or(JThrowable::null());
    env.exception_clear();
    let cause: &JObject<'_> = if let Failure::Job(aggplan::Error::Source(cause)) = failure
        && let Some(thrown) = cause.downcast_ref::<Thrown>()
    {
        thrown.exception.as_obj()
    } else {
        pending.as_ref()
    };
    let message = env.new_string(failure.to_string())?;
    let (kind, about) = match failure {
        Failure::Job(error) => (error.kind(), error.diagnostic()),
        Failure::Jni(_) => (ErrorKind::System, Default::default()),
    };
    let kind = env.new_string(kind_name(kind))?;
    let input = env.new_string(about.input().unwrap_or_default())?;
    let parameter = env.new_string(about.parameter().unwrap_or_default())?;
    let row_name = env.new_string(about.row_name().unwrap_or_default())?;
    let number = |number: Option<u64>| JValue::Long(number.map_or(-1, |it| it as i64));
    let exception = env.new_object(
        jni_str!("aggplan/AggplanException"),
        jni_sig!(
            "(Ljava/lang/String;Ljava/lang/Throwable;Ljava/lang/String;Ljava/lang/String;Ljava/lang/String;Ljava/lang/String;JJ)V"
        ),
        &[
            JValue::Object(&message),
            JValue::Object(cause),
            JValue::Object(&kind),
            JValue::Object(&input),
            JValue::Object(&parameter),
            JValue::Object(&row_name),
            number(about.row()),
            number(about.line()),
        ],
    )?;
    let exception = env.cast_local::<JThrowable<'_>>(exception)?;
    env.throw(exception)
}

/// The name of its `AggplanException.Kind`.
fn kind_name(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Program => "PROGRAM",
        ErrorKind::Row => "ROW",
        ErrorKind::Requirement => "REQUIREMENT",
        ErrorKind::Parameter => "PARAMETER",
        ErrorKind::StalePin => "STALE_PIN",
        ErrorKind::Input => "INPUT",
        ErrorKind::Io => "IO",
        ErrorKind::Overflow => "OVERFLOW",
        ErrorKind::Budget => "BUDGET",
        ErrorKind::Timeout => "TIMEOUT",
        ErrorKind::Source => "SOURCE",
        ErrorKind::Cancelled => "CANCELLED",
        _ => "SYSTEM",
    }
}
