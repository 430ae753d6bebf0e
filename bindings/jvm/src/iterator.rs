//! A Java `aggplan.ExampleIterator` as one of the library's.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use aggplan::ExampleIterator;
use jni::{
    Env, JavaVM, jni_sig, jni_str,
    objects::{JByteArray, JObject, JThrowable},
    refs::Global,
};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// What a method of the iterator threw.
#[derive(Debug, thiserror::Error)]
#[error("the iterator's {method}() threw an exception")]
pub struct Thrown {
    method: &'static str,
    pub exception: Global<JThrowable<'static>>,
}

pub struct JavaIterator {
    machine: JavaVM,
    object: Global<JObject<'static>>,
    is_closed: AtomicBool,
}

impl JavaIterator {
    pub fn new(env: &Env<'_>, object: &JObject<'_>) -> jni::errors::Result<Self> {
        Ok(Self {
            machine: env.get_java_vm()?,
            object: env.new_global_ref(object)?,
            is_closed: false.into(),
        })
    }

    /// Attaches this thread, and leaves no exception pending on it.
    fn call<T>(
        &self,
        method: &'static str,
        work: impl FnOnce(&mut Env<'_>) -> jni::errors::Result<T>,
    ) -> Result<T, Failure> {
        self.machine.attach_current_thread(|env| {
            let outcome = work(env);
            let Some(exception) = env.exception_occurred() else { return Ok(outcome?) };
            env.exception_clear();
            Err(Thrown { method, exception: env.new_global_ref(exception)? }.into())
        })
    }

    fn close_once(&self) -> Result<(), Failure> {
        if self.is_closed.swap(true, SeqCst) {
            return Ok(());
        }
        self.call("close", |env| {
            env.call_method(&self.object, jni_str!("close"), jni_sig!("()V"), &[]).map(drop)
        })
    }
}

impl ExampleIterator for JavaIterator {
    fn next(&self) -> Result<Option<Vec<u8>>, Failure> {
        if self.is_closed.load(SeqCst) {
            return Ok(None);
        }
        let record = self.call("next", |env| {
            let array =
                env.call_method(&self.object, jni_str!("next"), jni_sig!("()[B"), &[])?.l()?;
            let array = env.cast_local::<JByteArray<'_>>(array)?;
            (!array.is_null()).then(|| env.convert_byte_array(&array)).transpose()
        })?;
        match record.ok_or("the iterator's next() returned null; an empty array ends the stream")? {
            // Here, an exception of `close` still ends the job before any file is replaced.
            end if end.is_empty() => self.close_once().map(|()| None),
            record => Ok(Some(record)),
        }
    }

    fn close(&self) {
        // The job has failed or was abandoned, and that is what its caller is told.
        drop(self.close_once());
    }
}
