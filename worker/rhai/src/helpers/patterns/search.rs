//! Chooses, for each search, the fastest way that keeps to the deadline.

use std::time::Duration;

use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Anchored, Input, Match};

use super::compile::Pattern;
use super::dfa::{self, Halt};
use super::nfa;
use crate::sandbox::budget;
use crate::sandbox::clock::Pace;

/// The most that the library takes to move one state over one byte.
const STEP_NANOS: u64 = 10;
/// A search of so few steps need not ask how much time is left.
const FEW_STEPS: usize = 16 << 10;
/// However long the timeout, a flow that stops should not wait longer than this for a search.
const MAX_UNINTERRUPTED: Duration = Duration::from_secs(10);
/// The library gives each state its own copy of the slots, and no limit would count that table until it is made.
const MAX_SLOT_TABLE: usize = 1 << 20;

/// Where a group starts or ends.
pub type Slot = Option<NonMaxUsize>;

pub struct Search<'a> {
    pub pattern: &'a Pattern,
    pace: Pace,
    dfa: Option<dfa::Walker<'a>>,
    nfa: Option<nfa::Walker<'a>>,
}

impl<'a> Search<'a> {
    pub fn new(pattern: &'a Pattern) -> Self {
        Self { pattern, pace: Pace::default(), dfa: None, nfa: None }
    }

    pub fn is_match(&mut self, text: &str) -> Result<bool, String> {
        let input = Input::new(text).earliest(true);
        if self.library_ends_in_time(&input, 0)? {
            return Ok(self.pattern.regex.is_match(input));
        }
        Ok(self.find_stepwise(&input)?.is_some())
    }

    /// The first match. `slots` is empty, or has room for every group.
    pub fn find(&mut self, input: &Input, slots: &mut [Slot]) -> Result<Option<Match>, String> {
        if input.is_done() {
            return Ok(None);
        }
        if self.library_ends_in_time(input, slots.len())? {
            return Ok(self.find_by_library(input, slots));
        }
        let found = self.find_stepwise(input)?;
        let Some(whole) = found.filter(|_| !slots.is_empty()) else {
            return Ok(found);
        };
        let within = input.clone().span(whole.span()).anchored(Anchored::Yes);
        if self.library_ends_in_time(&within, slots.len())? {
            return Ok(self.find_by_library(&within, slots));
        }
        self.nfa()?.find(&within, slots)
    }

    fn library_ends_in_time(&mut self, input: &Input, slots: usize) -> Result<bool, String> {
        if self.pattern.width.saturating_mul(slots) > MAX_SLOT_TABLE {
            return Ok(false);
        }
        // Setting up takes time too, however short the text is.
        let bytes = input.get_span().len() + 16;
        let steps = self.pattern.width.saturating_mul(bytes).saturating_mul(1 + slots / 8);
        if steps <= FEW_STEPS {
            return self.pace.advance(steps).map(|()| true);
        }
        let worst = Duration::from_nanos(STEP_NANOS.saturating_mul(steps as u64));
        Ok(worst <= budget::time_left()?.min(MAX_UNINTERRUPTED))
    }

    fn find_by_library(&self, input: &Input, slots: &mut [Slot]) -> Option<Match> {
        if slots.is_empty() {
            return self.pattern.regex.search(input);
        }
        slots.fill(None);
        self.pattern.regex.search_slots(input, slots)?;
        whole_match(slots)
    }

    fn find_stepwise(&mut self, input: &Input) -> Result<Option<Match>, String> {
        let automata = self.pattern.automata()?;
        if let Some(dfas) = &automata.dfas {
            let walker = self.dfa.get_or_insert_with(|| dfas.walker(automata.prefilter.as_ref(), self.pattern.width));
            match walker.find(input) {
                Ok(found) => return Ok(found),
                Err(Halt::Stopped(cause)) => return Err(cause),
                Err(Halt::Unable) => {}
            }
        }
        self.nfa()?.find(input, &mut [None; 2])
    }

    fn nfa(&mut self) -> Result<&mut nfa::Walker<'a>, String> {
        let automata = self.pattern.automata()?;
        Ok(self.nfa.get_or_insert_with(|| nfa::Walker::new(&automata.nfa, automata.prefilter.as_ref())))
    }
}

pub fn whole_match(slots: &[Slot]) -> Option<Match> {
    Some(Match::must(0, slots[0]?.get()..slots[1]?.get()))
}
