//! What a table asks, between two rows, of the pass or the staging that takes them.
//!
//! The other end of each channel has the file, so neither side knows the other's format.

use std::sync::mpsc::{Receiver, SyncSender};

use super::Batch;
use crate::{Error, Result};

pub(crate) type HeldSender = SyncSender<Result<Held>>;

pub(crate) enum Errand {
    /// To hand out all that it holds of the rows so far, and go on.
    Save(HeldSender),
    /// To take in what another pass has handed out. It answers whether it can before it changes anything.
    Merge { held: Receiver<Held>, answer: SyncSender<Result<()>> },
}

/// One piece of what is held. If any is folded, the rows have only their carried tensors, and come last.
pub(crate) enum Held {
    Folded(Vec<u8>),
    Row(Box<Batch>),
    /// Nothing. That it is received shows that the piece before it is freed.
    Pause,
    End,
}

impl Held {
    /// It fails if the other end has given up.
    pub fn send(self, to: &HeldSender) -> Result<()> {
        to.send(Ok(self)).map_err(|_| Error::Cancelled)
    }
}
