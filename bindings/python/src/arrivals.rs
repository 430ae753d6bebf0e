//! A job that takes its rows one at a time.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

use aggplan::{Contribution, Tensor, TensorSpec, aggregators::Buffer, coordinator::Interceptor};
use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::{prelude::*, types::PySlice};

use crate::{
    arrays::{Array, Results, Row, bytes, dtype, results},
    errors::{Error, InputError, detached, raised},
    job::Job,
    signals::{INTERVAL, Signals},
};

/// For smaller rows, giving memory back would take longer than folding them.
const LEAST_BYTES_TO_GIVE_BACK: usize = 4 << 20;

#[pyclass(frozen, module = "aggplan._native")]
pub struct Arrivals {
    /// Each call of `add` holds it too.
    running: Mutex<Option<Arc<aggplan::Arrivals>>>,
    #[pyo3(get)]
    explanation: String,
    process: u32,
    _job: Py<Job>,
}

/// An open file of a round, which can be merged once.
#[pyclass(frozen, module = "aggplan._native")]
pub struct SavedRound {
    round: Mutex<Option<aggplan::SavedRound>>,
    /// Each one's name, dtype and shape.
    #[pyo3(get)]
    tensors: Vec<(String, &'static str, Vec<usize>)>,
    #[pyo3(get)]
    columns: Vec<String>,
    #[pyo3(get)]
    clients: Vec<String>,
    #[pyo3(get)]
    left_out: Vec<String>,
    #[pyo3(get)]
    is_empty: bool,
}

#[pymethods]
impl SavedRound {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        let round = detached(py, || aggplan::SavedRound::open(path))?;
        let tensor =
            |it: TensorSpec| (it.name, it.dtype.name(), it.shape.into_iter().flatten().collect());
        Ok(Self {
            tensors: round.tensors().into_iter().map(tensor).collect(),
            columns: round.columns().into(),
            clients: round.clients().map(Into::into).collect(),
            left_out: round.left_out().map(Into::into).collect(),
            is_empty: round.is_empty(),
            round: Some(round).into(),
        })
    }
}

/// glibc splits the hole that a large row leaves for small things, and keeps the rest. A server would grow
/// by a row for every few clients.
fn give_back_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: this is glibc's declaration. It touches only free memory, and any thread may call it.
        #[expect(unsafe_code)]
        unsafe extern "C" {
            safe fn malloc_trim(padding: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}

fn spec(name: &str, array: &Array<'_>) -> PyResult<TensorSpec> {
    Ok(TensorSpec::new(name, dtype(name, array)?, array.shape()))
}

/// A copy of an array of any layout, in row-major order.
fn copied(name: &str, array: &Array<'_>) -> PyResult<Tensor> {
    let dtype = dtype(name, array)?;
    let mut buffer = Buffer::try_zeroed(array.len() * dtype.size())
        .ok_or_else(|| Error::new_err("the system refused memory"))?;
    if array.is_c_contiguous() {
        buffer.copy_from_slice(bytes(array)?);
    } else {
        // NumPy puts a piece at a time in order, so that there is no second copy of the whole.
        const PIECE_VALUES: usize = 1 << 16;
        let flat = array.getattr("flat")?;
        for (index, piece) in buffer.chunks_mut(PIECE_VALUES * dtype.size()).enumerate() {
            let start = (index * PIECE_VALUES) as isize;
            let range = PySlice::new(array.py(), start, start + PIECE_VALUES as isize, 1);
            piece.copy_from_slice(bytes(&flat.get_item(range)?.cast_into()?)?);
        }
    }
    Ok(Tensor::from_buffer(dtype, array.shape(), buffer).map_err(raised)?.named(name))
}

fn tensors((names, arrays): &Row<'_>) -> PyResult<Vec<Tensor>> {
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
        let (names, arrays) = &like;
        let specs = names.iter().zip(arrays).map(|(name, array)| spec(name, array));
        let specs = specs.collect::<PyResult<Vec<_>>>()?;
        let Job { job: own, runtime, .. } = job.get();
        let running =
            detached(py, || aggplan::Arrivals::start(runtime, own.clone(), &specs, expected))?;
        let explanation = running.explain().into();
        let process = std::process::id();
        Ok(Self { running: Some(running.into()).into(), explanation, process, _job: job })
    }

    fn add(
        &self,
        py: Python<'_>,
        name: &str,
        is_client: bool,
        row: Row<'_>,
        numbers: BTreeMap<String, f64>,
        keys: BTreeMap<String, Option<String>>,
    ) -> PyResult<()> {
        let running = self.running()?.clone().ok_or_else(ended)?;
        // The copy takes the room of the one before it.
        let bytes: usize = row.1.iter().map(|array| array.len() * array.dtype().itemsize()).sum();
        py.detach(|| {
            running.wait_for_room();
            if bytes >= LEAST_BYTES_TO_GIVE_BACK {
                give_back_free_memory();
            }
        });
        let tensors = tensors(&row)?;
        let mut row = if is_client {
            Contribution::new(name, tensors)
        } else {
            Contribution::anonymous(name, tensors)
        };
        for (column, value) in numbers {
            row = row.number(&column, value);
        }
        for (column, text) in keys {
            row = match text {
                Some(text) => row.key(&column, text),
                None => row.null_key(&column),
            };
        }
        detached(py, move || running.add(row))
    }

    fn leave_out(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        let running = self.running()?.clone().ok_or_else(ended)?;
        py.detach(move || running.leave_out(name));
        Ok(())
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        let running = self.running()?.clone().ok_or_else(ended)?;
        detached(py, move || running.save(path))
    }

    fn merge(&self, py: Python<'_>, saved: &SavedRound) -> PyResult<()> {
        let running = self.running()?.clone().ok_or_else(ended)?;
        let round = saved.round.lock().unwrap_or_else(PoisonError::into_inner).take();
        let round = round.ok_or_else(|| InputError::new_err("this saved round has been merged"))?;
        detached(py, move || running.merge(round))
    }

    fn finish<'py>(&self, py: Python<'py>) -> PyResult<Results<'py>> {
        let mut shared = self.running()?.take().ok_or_else(ended)?;
        let signals = Signals::of_this_thread();
        let outputs = detached(py, || {
            // What other threads are adding still counts.
            let running = loop {
                match Arc::try_unwrap(shared) {
                    Ok(running) => break running,
                    Err(still) => shared = still,
                }
                thread::sleep(INTERVAL / 100);
            };
            let monitor = running.monitor().clone();
            let (done, outcome) = mpsc::channel();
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
        if self.process != std::process::id()
            && let Ok(running) = self.running.get_mut()
        {
            std::mem::forget(running.take());
        }
    }
}
