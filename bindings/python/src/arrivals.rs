//! A job that takes its rows one at a time.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

use aggplan::{Contribution, TensorSpec, coordinator::Interceptor};
use pyo3::prelude::*;

use crate::{
    arrays::{Results, Row, copied, results},
    errors::{InputError, detached},
    job::Job,
    signals::{INTERVAL, Signals},
};

#[pyclass(frozen, module = "aggplan._native")]
pub struct Arrivals {
    /// Each call of `add` holds it too.
    running: Mutex<Option<Arc<aggplan::Arrivals>>>,
    #[pyo3(get)]
    explanation: String,
    process: u32,
    _job: Py<Job>,
}

fn tensors((names, arrays): &Row<'_>) -> PyResult<Vec<aggplan::Tensor>> {
    names.iter().zip(arrays).map(|(name, array)| copied(name, array)).collect()
}

impl Arrivals {
    fn running(&self) -> PyResult<MutexGuard<'_, Option<Arc<aggplan::Arrivals>>>> {
        if self.process != std::process::id() {
            return Err(InputError::new_err(
                "the job was started before a fork, and belongs to the parent",
            ));
        }
        Ok(self.running.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

fn ended() -> PyErr {
    InputError::new_err("the job has ended, and its rows can be read only once")
}

#[pymethods]
impl Arrivals {
    #[new]
    fn new(py: Python<'_>, job: Py<Job>, like: Row<'_>, expected: u64) -> PyResult<Self> {
        let specs: Vec<_> = tensors(&like)?
            .iter()
            .map(|it| TensorSpec::new(it.name(), it.dtype(), it.shape()))
            .collect();
        let Job { job: own, runtime, .. } = job.get();
        let running =
            detached(py, || aggplan::Arrivals::start(runtime, own.clone(), &specs, expected))?;
        let (explanation, process) = (running.explain().into(), std::process::id());
        Ok(Self { running: Some(running.into()).into(), explanation, process, _job: job })
    }

    fn add(
        &self,
        py: Python<'_>,
        name: &str,
        row: Row<'_>,
        numbers: BTreeMap<String, f64>,
        keys: BTreeMap<String, String>,
    ) -> PyResult<()> {
        let row = numbers
            .iter()
            .fold(Contribution::new(name, tensors(&row)?), |row, (column, &value)| {
                row.number(column, value)
            });
        let row = keys.iter().fold(row, |row, (column, text)| row.key(column, text));
        let running = self.running()?.clone().ok_or_else(ended)?;
        detached(py, move || running.add(row))
    }

    fn finish<'py>(&self, py: Python<'py>) -> PyResult<Results<'py>> {
        let (mut shared, signals) =
            (self.running()?.take().ok_or_else(ended)?, Signals::of_this_thread());
        let outputs = detached(py, || {
            // What other threads are adding still counts.
            let running = loop {
                match Arc::try_unwrap(shared) {
                    Ok(running) => break running,
                    Err(still) => shared = still,
                }
                thread::sleep(INTERVAL / 100);
            };
            let (monitor, (done, outcome)) = (running.monitor().clone(), mpsc::channel());
            thread::scope(|scope| {
                scope.spawn(move || done.send(running.finish()).is_ok());
                loop {
                    match outcome.recv_timeout(INTERVAL) {
                        Err(mpsc::RecvTimeoutError::Timeout) => {
                            signals.heartbeat(0.0).unwrap_or_else(|_| monitor.cancel())
                        }
                        outputs => return outputs.unwrap_or(Err(aggplan::Error::Cancelled)),
                    }
                }
            })
        });
        signals.raised.into_inner().map_or_else(|| results(py, outputs?), Err)
    }

    fn close(&self, py: Python<'_>) {
        let running = self.running().ok().and_then(|mut running| running.take());
        py.detach(|| drop(running));
    }
}

impl Drop for Arrivals {
    fn drop(&mut self) {
        // A forked child would wait for ever for a thread that it does not have.
        if let (Ok(running), true) = (self.running.get_mut(), self.process != std::process::id()) {
            std::mem::forget(running.take());
        }
    }
}
