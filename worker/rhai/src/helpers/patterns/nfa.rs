//! A stepwise search that follows every path through the library's NFA at once (Pike's method).
//! It is slower than a DFA, but takes any pattern and finds groups.

use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::primitives::{NonMaxUsize, StateID};
use regex_automata::{Input, Match, Span};

use super::search::{Slot, whole_match};
use crate::sandbox::budget;
use crate::sandbox::clock::Pace;

/// The paths that have reached one place in the text, the preferred first.
#[derive(Default)]
struct Paths {
    states: Vec<StateID>,
    /// Those of each path in turn.
    slots: Vec<Slot>,
}

enum Pending {
    Visit(StateID),
    Restore(usize, Slot),
}

pub struct Walker<'a> {
    nfa: &'a NFA,
    prefilter: Option<&'a Prefilter>,
    /// The round in which each state was last reached. There is a round for each place in the text.
    reached: Vec<u64>,
    round: u64,
    pending: Vec<Pending>,
    pace: Pace,
}

impl<'a> Walker<'a> {
    pub fn new(nfa: &'a NFA, prefilter: Option<&'a Prefilter>) -> Self {
        let reached = vec![0; nfa.states().len()];
        Self { nfa, prefilter, reached, round: 0, pending: Vec::new(), pace: Pace::default() }
    }

    /// Fills `found`, which has room for the whole match at least.
    pub fn find(&mut self, input: &Input, found: &mut [Slot]) -> Result<Option<Match>, String> {
        let text = input.haystack();
        let is_anchored = input.get_anchored().is_anchored() || self.nfa.is_always_start_anchored();
        let (mut current, mut next) = (Paths::default(), Paths::default());
        let mut fresh = vec![None; found.len()];
        found.fill(None);
        let mut at = input.start();
        while at <= input.end() {
            let may_start = found[1].is_none() && (!is_anchored || at == input.start());
            if current.states.is_empty() {
                if !may_start {
                    break;
                }
                if let Some(prefilter) = self.prefilter.filter(|_| !is_anchored) {
                    let Some(candidate) = prefilter.find(text, Span::from(at..input.end())) else {
                        break;
                    };
                    at = candidate.start;
                }
                self.round += 1;
            }
            if may_start && input.is_char_boundary(at) {
                self.spread(self.nfa.start_anchored(), &mut fresh, text, at, &mut current)?;
            }
            self.round += 1;
            let byte = text[..input.end()].get(at).copied();
            for (&state, slots) in current.states.iter().zip(current.slots.chunks_exact_mut(found.len())) {
                let target = match (self.nfa.state(state), byte) {
                    (State::Match { .. }, _) => {
                        found.copy_from_slice(slots);
                        break;
                    }
                    (State::ByteRange { trans }, Some(byte)) => trans.matches_byte(byte).then_some(trans.next),
                    (State::Sparse(ranges), Some(byte)) => ranges.matches_byte(byte),
                    (State::Dense(table), Some(byte)) => table.matches_byte(byte),
                    _ => None,
                };
                if let Some(target) = target {
                    self.spread(target, slots, text, at + 1, &mut next)?;
                }
            }
            if found[1].is_some() && input.get_earliest() {
                break;
            }
            std::mem::swap(&mut current, &mut next);
            next.states.clear();
            next.slots.clear();
            at += 1;
        }
        Ok(whole_match(found))
    }

    /// Adds the paths that lead on from `from` without reading a byte. `slots` ends as it began.
    fn spread(
        &mut self,
        from: StateID,
        slots: &mut [Slot],
        text: &[u8],
        at: usize,
        paths: &mut Paths,
    ) -> Result<(), String> {
        self.pending.push(Pending::Visit(from));
        while let Some(pending) = self.pending.pop() {
            let mut state = match pending {
                Pending::Visit(state) => state,
                Pending::Restore(slot, earlier) => {
                    slots[slot] = earlier;
                    continue;
                }
            };
            while std::mem::replace(&mut self.reached[state.as_usize()], self.round) != self.round {
                self.pace.advance(slots.len())?;
                state = match self.nfa.state(state) {
                    State::Look { look, next } if self.nfa.look_matcher().matches(*look, text, at) => *next,
                    State::Look { .. } | State::Fail => break,
                    State::BinaryUnion { alt1, alt2 } => {
                        self.pending.push(Pending::Visit(*alt2));
                        *alt1
                    }
                    State::Union { alternates } => {
                        self.pending.extend(alternates.iter().rev().copied().map(Pending::Visit));
                        break;
                    }
                    State::Capture { next, slot, .. } => {
                        if let Some(place) = slots.get_mut(slot.as_usize()) {
                            let earlier = std::mem::replace(place, NonMaxUsize::new(at));
                            self.pending.push(Pending::Restore(slot.as_usize(), earlier));
                        }
                        *next
                    }
                    State::ByteRange { .. } | State::Sparse(_) | State::Dense(_) | State::Match { .. } => {
                        if paths.slots.len() + slots.len() > paths.slots.capacity() {
                            budget::reserve(size_of_val(&paths.slots[..]))?;
                        }
                        paths.states.push(state);
                        paths.slots.extend_from_slice(slots);
                        break;
                    }
                };
            }
        }
        Ok(())
    }
}
