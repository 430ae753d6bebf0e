//! The cores of the products that several rows have in one tensor.
//!
//! With U and V as orthonormal bases of all their left and right factors, a row's product is U C Vᵀ. Its
//! core C is itself a product, of the coordinates of the row's factors, and is stored as those.

use std::{
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
};

use aggplan_planner::Location;

use super::{
    Effort, Matrix,
    basis::{Stacked, StackedSize},
};
use crate::{
    DType, Result,
    coordinator::Session,
    runtime::lock,
    storage::Spool,
    tensors::{Backing, Entry, Factor, LowRank, Part, PartReader, Product},
};

/// One of the two factors of a product.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Right,
}

/// The tensors that get cores, in all the parts that a job reads.
pub(crate) struct Spans<'j> {
    pub parts: Vec<Part<'j>>,
    pub spans: Vec<Span>,
}

/// All the products in one tensor.
pub(crate) struct Span {
    pub members: Vec<Member>,
    /// Where their coordinates start in the spool of all.
    offset: u64,
}

/// The product that one part has in a tensor.
pub(crate) struct Member {
    pub part: usize,
    /// The store from which those of its factors count.
    pub store: usize,
    pub made: Arc<LowRank>,
}

/// What a staging makes of some [`Spans`].
pub(crate) struct Cores {
    pub spool: Arc<Spool>,
    /// For each span and side, the vectors that span the others.
    pivots: Vec<[Vec<usize>; 2]>,
}

impl Side {
    const BOTH: [Self; 2] = [Self::Left, Self::Right];

    fn of(self, product: &Product) -> &Factor {
        if self == Self::Left { &product.left } else { &product.right }
    }
}

impl Member {
    /// The rows and the columns of its product.
    pub fn matrix(&self) -> [usize; 2] {
        Side::BOTH.map(|side| side.of(self.product()).length)
    }

    fn product(&self) -> &Product {
        self.made.product.as_ref().expect("a member is a product")
    }
}

impl Span {
    fn size(&self, side: Side) -> StackedSize {
        StackedSize {
            vectors: self.members.iter().map(|member| member.product().left.rank).sum(),
            length: side.of(self.members[0].product()).length,
        }
    }

    /// The most that a sum of its members has.
    pub fn rank(&self) -> usize {
        self.size(Side::Left).vectors
    }

    /// The rows and the columns of each of its cores.
    pub fn shape(&self) -> [usize; 2] {
        Side::BOTH.map(|side| self.size(side).dimension())
    }

    fn bytes(&self) -> u64 {
        8 * self.size(Side::Left).vectors as u64 * self.shape().iter().sum::<usize>() as u64
    }

    /// The core of each member, whose factors are in the first store.
    pub fn cores(&self) -> impl Iterator<Item = Product> {
        let [height, width] = self.shape();
        let mut offset = self.offset;
        self.members.iter().map(move |member| {
            let Product { left, scale, .. } = member.product();
            let mut factor = |length: usize, is_rank_first| {
                let entry =
                    Entry { offset, ..Entry::unchecked("", DType::F64, &[left.rank * length]) };
                offset += entry.bytes();
                Factor { entry, rank: left.rank, length, is_rank_first }
            };
            Product { left: factor(height, false), right: factor(width, true), scale: *scale }
        })
    }

    /// That of expanding so many vectors on each side.
    pub fn effort_of_expanding(&self, count: usize) -> Effort {
        let [left, right] = Side::BOTH.map(|side| self.size(side).effort_of_expanding(count));
        left.then(right)
    }

    fn stacked<'s>(&self, side: Side, readers: &'s [PartReader<'s>]) -> Stacked<'s> {
        let factors = self.members.iter().map(|member| {
            let factor = side.of(member.product());
            let entry = factor.entry.after_stores(member.store);
            (&readers[member.part], Factor { entry, ..*factor })
        });
        Stacked { factors: factors.collect() }
    }

    /// Stores the coordinates of one side, and returns its pivots.
    fn stage(
        &self,
        side: Side,
        session: &Session<'_>,
        readers: &[PartReader<'_>],
        spool: &Mutex<Spool>,
    ) -> Result<Vec<usize>> {
        let (coordinates, pivots) = self.stacked(side, readers).coordinates(session)?;
        let mut first = 0;
        for core in self.cores() {
            let factor = side.of(&core);
            let own = coordinates.rows(first, factor.rank);
            let stored = if factor.is_rank_first { own.transpose() } else { own.into_owned() };
            lock(spool).write_at(factor.entry.offset, bytemuck::cast_slice(stored.as_slice()))?;
            first += factor.rank;
        }
        Ok(pivots)
    }
}

impl<'j> Spans<'j> {
    pub fn new(parts: Vec<Part<'j>>) -> Self {
        Self { parts, spans: Vec::new() }
    }

    /// Adds a tensor, and returns its position.
    pub fn add(&mut self, members: Vec<Member>) -> usize {
        self.spans.push(Span { members, offset: self.core_bytes() });
        self.spans.len() - 1
    }

    /// The size of what a staging stores.
    pub fn core_bytes(&self) -> u64 {
        self.spans.last().map_or(0, |last| last.offset + last.bytes())
    }

    /// The size of all the factors.
    pub fn factor_bytes(&self) -> u64 {
        let members = self.spans.iter().flat_map(|span| &span.members);
        members.map(Member::product).map(|it| it.left.entry.bytes() + it.right.entry.bytes()).sum()
    }

    /// About what it holds on the heap, and what its [`Cores`] do beside their spool.
    pub fn heap_bytes(&self) -> u64 {
        let of_span =
            |span: &Span| 128 + 32 * span.members.len() + 32 * span.size(Side::Left).vectors;
        self.spans.iter().map(|span| of_span(span) as u64).sum()
    }

    /// That of a staging, with the memory of one thread.
    pub fn effort(&self) -> Effort {
        let sizes = self.spans.iter().flat_map(|span| Side::BOTH.map(|side| span.size(side)));
        let all =
            sizes.map(StackedSize::effort_of_coordinates).fold(Effort::default(), Effort::then);
        let most_members = self.spans.iter().map(|span| span.members.len()).max().unwrap_or(0);
        Effort { bytes: all.bytes + 512 * most_members as u64, ..all }
    }

    fn readers(&self, session: &Session<'_>) -> Vec<PartReader<'_>> {
        let level = session.runtime.0.registry.level();
        self.parts.iter().map(|part| PartReader::new(part, level)).collect()
    }

    /// Works out all the cores, and adds what it reads to `bytes_read`.
    pub fn stage(
        &self,
        session: &Session<'_>,
        threads: usize,
        location: Location,
        bytes_read: &mut u64,
    ) -> Result<Cores> {
        let readers = self.readers(session);
        let spool = Spool::zeroed(self.core_bytes(), location, &session.runtime.0.temp_dir)?;
        let spool = Mutex::new(spool);
        session.progress.expect(self.spans.len() as u64);
        let pivots = session.for_each(threads, self.spans.len(), |at| {
            let stage = |side| self.spans[at].stage(side, session, &readers, &spool);
            let pivots = [stage(Side::Left)?, stage(Side::Right)?];
            session.advance(1)?;
            Ok(pivots)
        })?;
        for reader in &readers {
            *bytes_read += reader.finish()?;
        }
        let spool = spool.into_inner().unwrap_or_else(PoisonError::into_inner).sealed()?;
        Ok(Cores { spool, pivots })
    }
}

impl Cores {
    /// A part whose first store it is.
    pub fn as_part(&self) -> Part<'static> {
        Part::new("the cores".into(), Backing::spooled(&self.spool, 0), Arc::default())
    }
}

/// Turns coordinates in the bases of some spans back into vectors.
pub(crate) struct Bases<'b> {
    spans: &'b Spans<'b>,
    cores: &'b Cores,
    of_factors: Vec<PartReader<'b>>,
    of_cores: PartReader<'b>,
}

impl<'b> Bases<'b> {
    /// `part` is [that of the cores](Cores::as_part).
    pub fn new(
        session: &Session<'_>,
        spans: &'b Spans<'b>,
        cores: &'b Cores,
        part: &'b Part<'b>,
    ) -> Self {
        let of_cores = PartReader::new(part, session.runtime.0.registry.level());
        Self { spans, cores, of_factors: spans.readers(session), of_cores }
    }

    /// Makes the vectors whose coordinates are the columns of `wanted`. `visit` gets some places of all of
    /// them, with a row for each.
    pub fn expand(
        &self,
        span: usize,
        side: Side,
        wanted: &Matrix,
        visit: &mut dyn FnMut(Range<usize>, &Matrix) -> Result<()>,
    ) -> Result<()> {
        let pivots = &self.cores.pivots[span][side as usize];
        let span = &self.spans.spans[span];
        let factors = span.cores().map(|core| (&self.of_cores, side.of(&core).clone()));
        let stored = Stacked { factors: factors.collect() };
        let coordinates = stored.read(0..stored.size().length)?;
        span.stacked(side, &self.of_factors).expand(&coordinates, pivots, wanted, visit)
    }

    /// Fails if a file was written to while it was read. Returns the bytes that were read from files.
    pub fn finish(&self) -> Result<u64> {
        self.of_factors.iter().chain([&self.of_cores]).map(PartReader::finish).sum()
    }
}
