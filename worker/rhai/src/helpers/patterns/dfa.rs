//! A stepwise search by the library's lazy DFAs: forward to where the match ends, then back to where it starts.

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::hybrid::{CacheError, LazyStateID};
use regex_automata::nfa::thompson::NFA;
use regex_automata::util::pool::{Pool, PoolGuard};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::{Anchored, Input, Match, MatchError, MatchKind, Span};

use crate::sandbox::clock::Pace;

/// The most bytes that are crossed without counting them.
const STRETCH: usize = 4 << 10;

pub enum Halt {
    Stopped(String),
    /// A DFA cannot tell a Unicode word boundary outside ASCII, nor keep an empty match out of a character.
    Unable,
}

impl From<String> for Halt {
    fn from(cause: String) -> Self {
        Self::Stopped(cause)
    }
}

impl From<MatchError> for Halt {
    fn from(_: MatchError) -> Self {
        Self::Unable
    }
}

impl From<CacheError> for Halt {
    fn from(_: CacheError) -> Self {
        Self::Unable
    }
}

type NewCaches = Box<dyn Fn() -> (Cache, Cache) + Send + Sync>;

pub struct Dfas {
    forward: DFA,
    reverse: DFA,
    caches: Pool<(Cache, Cache), NewCaches>,
}

impl Dfas {
    /// `None` for a pattern that is too large for them.
    pub fn new(forward: NFA, reverse: NFA, has_prefilter: bool) -> Option<Self> {
        let config = DFA::config().unicode_word_boundary(true);
        let build = |config, nfa| DFA::builder().configure(config).build_from_nfa(nfa).ok();
        let forward = build(config.clone().specialize_start_states(has_prefilter), forward)?;
        let reverse = build(config.match_kind(MatchKind::All), reverse)?;
        let both = (forward.clone(), reverse.clone());
        let caches: NewCaches = Box::new(move || (both.0.create_cache(), both.1.create_cache()));
        Some(Self { forward, reverse, caches: Pool::new(caches) })
    }

    pub fn walker<'a>(&'a self, prefilter: Option<&'a Prefilter>, width: usize) -> Walker<'a> {
        Walker { dfas: self, caches: self.caches.get(), prefilter, width, pace: Pace::default() }
    }
}

pub struct Walker<'a> {
    dfas: &'a Dfas,
    caches: PoolGuard<'a, (Cache, Cache), NewCaches>,
    prefilter: Option<&'a Prefilter>,
    /// The steps that it can take to work out a new state.
    width: usize,
    pace: Pace,
}

impl Walker<'_> {
    /// When the input asks for the earliest match, only its end is looked for.
    pub fn find(&mut self, input: &Input) -> Result<Option<Match>, Halt> {
        let Some(end) = self.end_of_match(input)? else {
            return Ok(None);
        };
        if !input.is_char_boundary(end) {
            return Err(Halt::Unable);
        }
        if input.get_earliest() {
            return Ok(Some(Match::must(0, end..end)));
        }
        let before = input.clone().range(input.start()..end).anchored(Anchored::Yes);
        Ok(Some(Match::must(0, self.start_of_match(&before)?..end)))
    }

    /// A DFA reports each match one byte late, in both directions.
    fn end_of_match(&mut self, input: &Input) -> Result<Option<usize>, Halt> {
        let (dfa, cache, text) = (&self.dfas.forward, &mut self.caches.0, input.haystack());
        let mut state = dfa.start_state_forward(cache, input)?;
        let (mut at, mut end) = (input.start(), None);
        while at < text.len() {
            if let Some(prefilter) = self.prefilter.filter(|_| state.is_start() && end.is_none()) {
                let Some(candidate) = prefilter.find(text, Span::from(at..text.len())) else {
                    return Ok(None);
                };
                if candidate.start > at {
                    at = candidate.start;
                    state = dfa.start_state_forward(cache, &input.clone().range(at..))?;
                }
            }
            let (from, last) = (at, (at + STRETCH).min(text.len() - 1));
            while at < last && !state.is_tagged() {
                let next = dfa.next_state_untagged(cache, state, text[at]);
                if next.is_tagged() {
                    break;
                }
                (state, at) = (next, at + 1);
            }
            self.pace.advance(at - from + self.width)?;
            state = usable(dfa.next_state(cache, state, text[at])?)?;
            if state.is_match() {
                end = Some(at);
            }
            if state.is_dead() || (end.is_some() && input.get_earliest()) {
                return Ok(end);
            }
            at += 1;
        }
        Ok(if dfa.next_eoi_state(cache, state)?.is_match() { Some(text.len()) } else { end })
    }

    fn start_of_match(&mut self, input: &Input) -> Result<usize, Halt> {
        let (dfa, cache, text) = (&self.dfas.reverse, &mut self.caches.1, input.haystack());
        let mut state = dfa.start_state_reverse(cache, input)?;
        let mut start = None;
        for at in (input.start()..=input.end()).rev() {
            self.pace.advance(self.width)?;
            state = usable(match at.checked_sub(1) {
                Some(before) => dfa.next_state(cache, state, text[before])?,
                None => dfa.next_eoi_state(cache, state)?,
            })?;
            if state.is_match() {
                start = Some(at);
            } else if state.is_dead() {
                break;
            }
        }
        start.ok_or(Halt::Unable)
    }
}

fn usable(state: LazyStateID) -> Result<LazyStateID, Halt> {
    if state.is_quit() { Err(Halt::Unable) } else { Ok(state) }
}
