//! The vocabulary of a result, and where each model has its tokens.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::{
    Result,
    tensors::folder::{Matching, Tokens},
};

pub(super) struct Merged {
    pub tokens: Tokens,
    /// The first id past those of the tokenizer that it started from.
    pub first_new: usize,
    /// The id of each token. The texts stay in `tokens`.
    ids: HashTable<u32>,
    hasher: RandomState,
}

impl Merged {
    pub fn new(tokens: Tokens) -> Self {
        let first_new = tokens.end();
        let ids = HashTable::with_capacity(first_new);
        let mut merged = Self { tokens, first_new, ids, hasher: RandomState::default() };
        for id in 0..first_new {
            merged.index(id);
        }
        merged
    }

    /// Of two ids with one token, the later counts, as in the tokenizers library.
    fn index(&mut self, id: usize) {
        let Self { tokens, ids, hasher, .. } = self;
        let token = tokens.get(id);
        let is_same = |&other: &u32| tokens.get(other as usize) == token;
        let hash_of = |&other: &u32| hasher.hash_one(tokens.get(other as usize));
        if token.is_some() {
            ids.entry(hasher.hash_one(token), is_same, hash_of).insert(id as u32);
        }
    }

    pub fn id_of(&self, token: &str) -> Option<usize> {
        let token = Some(token);
        let is_same = |&other: &u32| self.tokens.get(other as usize) == token;
        self.ids.find(self.hasher.hash_one(token), is_same).map(|&id| id as usize)
    }

    /// Gives a token the next id, unless it has one. Returns whether it is new.
    pub fn add(&mut self, token: &str, matching: Matching) -> Result<bool> {
        if self.id_of(token).is_some() {
            return Ok(false);
        }
        let id = self.tokens.end();
        self.tokens.set_added(id, token, matching);
        self.tokens.check_complete()?;
        self.index(id);
        Ok(true)
    }

    /// Adds the tokens of a model that has so many rows. Returns how many of the new ones are pieces of
    /// its vocabulary proper, and not tokens that were added to it.
    pub fn extend(&mut self, other: &Tokens, rows: usize) -> Result<usize> {
        let mut pieces = 0;
        for id in 0..other.end().min(rows) {
            let Some(token) = other.get(id) else { continue };
            let matching = other.added().get(&id).copied();
            let is_new = self.add(token, matching.unwrap_or_default())?;
            if is_new && matching.is_none() {
                pieces += 1;
            }
        }
        Ok(pieces)
    }

    /// Where a model has the tokens that there are so far.
    pub fn ids_in(&self, own: &Tokens) -> OwnIds {
        let end = self.tokens.end();
        let is_in_place = |id: usize| id < own.end() && own.get(id) == self.tokens.get(id);
        let in_place = (0..end).find(|&id| !is_in_place(id)).unwrap_or(end);
        let mut later = vec![None; end - in_place];
        for own_id in 0..own.end() {
            let id = own.get(own_id).and_then(|token| self.id_of(token));
            if let Some(place) = id.and_then(|id| id.checked_sub(in_place)) {
                later[place] = Some(own_id as u32);
            }
        }
        // A token that both have twice keeps both its rows.
        for id in (in_place..end).filter(|&id| is_in_place(id)) {
            later[id - in_place] = Some(id as u32);
        }
        OwnIds { in_place, later }
    }
}

/// For each id of the result, the id of the same token in one model.
pub(super) struct OwnIds {
    /// The ids before this one are the same.
    in_place: usize,
    later: Vec<Option<u32>>,
}

impl OwnIds {
    pub fn same_up_to(end: usize) -> Self {
        Self { in_place: end, later: Vec::new() }
    }

    pub fn get(&self, id: usize) -> Option<usize> {
        match id.checked_sub(self.in_place) {
            None => Some(id),
            Some(place) => self.later.get(place)?.map(|own| own as usize),
        }
    }
}
