//! Regular expressions. A search can cost the size of the pattern for each byte of text, and the library cannot be
//! interrupted. So it searches only when even its worst case ends in time; otherwise we step through the text.

mod compile;
mod dfa;
mod nfa;
mod search;

use regex_automata::util::interpolate;
use regex_automata::util::iter::Searcher;
use regex_automata::{Input, MatchError, PatternID};
use rhai::{Array, Dynamic, Engine};

use super::Fallible;
use super::memo::Memo;
use crate::sandbox::budget;
use crate::sandbox::clock::Pace;
use crate::sandbox::limits::Limits;
use compile::Pattern;
use search::Search;

static COMPILED: Memo<Pattern> = Memo::new();

pub fn register(engine: &mut Engine, limits: Limits) {
    engine
        .register_fn("regex_match", |text: &str, pattern: &str| with_search(pattern, |search| search.is_match(text)))
        .register_fn("regex_find", |text: &str, pattern: &str| {
            with_search(pattern, |search| {
                Ok(search.find(&Input::new(text), &mut [])?.map_or("", |found| &text[found.range()]).to_owned())
            })
        })
        .register_fn("regex_captures", |text: &str, pattern: &str| {
            with_search(pattern, |search| captures(search, text))
        })
        .register_fn("regex_replace", move |text: &str, pattern: &str, replacement: &str| {
            with_search(pattern, |search| {
                replace(search, text, replacement, &limits).inspect_err(|cause| drop(budget::exceeded(cause.clone())))
            })
        });
}

fn with_search<T>(pattern: &str, work: impl FnOnce(&mut Search) -> Result<T, String>) -> Fallible<T> {
    budget::scratch(|| {
        let pattern = COMPILED.get_or_make(pattern, || Pattern::compile(pattern))?;
        pattern.catch_up()?;
        Ok(work(&mut Search::new(&pattern))?)
    })
}

/// The groups of the first match: an array, or a map if the pattern names any.
fn captures(search: &mut Search, text: &str) -> Result<Dynamic, String> {
    let groups = search.pattern.regex.group_info();
    let mut slots = vec![None; groups.slot_len()];
    if search.find(&Input::new(text), &mut slots)?.is_none() {
        return Ok(Dynamic::UNIT);
    }
    let mut texts = Array::new();
    let mut pace = Pace::default();
    for group in 0..groups.group_len(PatternID::ZERO) {
        let found = slots[2 * group].zip(slots[2 * group + 1]).map(|(start, end)| &text[start.get()..end.get()]);
        let bytes = found.map_or(0, str::len);
        budget::reserve(bytes)?;
        pace.advance(bytes)?;
        texts.push(found.map_or(Dynamic::UNIT, Into::into));
    }
    if groups.pattern_names(PatternID::ZERO).all(|name| name.is_none()) {
        return Ok(Dynamic::from_array(texts));
    }
    let names = groups.pattern_names(PatternID::ZERO).enumerate();
    let keys = names.map(|(group, name)| name.map_or_else(|| group.to_string().into(), Into::into));
    Ok(Dynamic::from_map(keys.zip(texts).collect()))
}

/// Literal text, each piece followed by a group's text, and then the literal end.
struct Replacement {
    pieces: Vec<(String, usize)>,
    end: String,
}

impl Replacement {
    fn parse(text: &str, pattern: &Pattern, pace: &mut Pace) -> Result<Self, String> {
        let groups = pattern.regex.group_info();
        let (mut pieces, mut end) = (Vec::new(), String::new());
        // The library looks for the end of each `${` through all the rest, so those that have none go one by one.
        let (closed, open) = text.split_at(text.rfind('}').map_or(0, |last| last + 1));
        for part in closed.split_inclusive('}').chain(open.split_inclusive('{')) {
            pace.advance(part.len())?;
            let refer = |group, literal: &mut String| {
                if group < groups.group_len(PatternID::ZERO) {
                    pieces.push((std::mem::take(literal), group));
                }
            };
            interpolate::string(part, refer, |name| groups.to_index(PatternID::ZERO, name), &mut end);
        }
        Ok(Self { pieces, end })
    }
}

fn replace(search: &mut Search, text: &str, replacement: &str, limits: &Limits) -> Result<String, String> {
    let mut pace = Pace::default();
    let Replacement { pieces, end } = Replacement::parse(replacement, search.pattern, &mut pace)?;
    let needs_groups = pieces.iter().any(|(_, group)| *group > 0);
    let mut slots = vec![None; if needs_groups { search.pattern.regex.group_info().slot_len() } else { 0 }];
    let mut matches = Searcher::new(Input::new(text));
    let (mut result, mut copied) = (String::new(), 0);
    loop {
        let mut stopped = String::new();
        let next = matches.try_advance(|input| {
            search.find(input, &mut slots).map_err(|cause| {
                stopped = cause;
                MatchError::gave_up(input.start())
            })
        });
        let Some(whole) = next.map_err(|_| stopped)? else {
            return Ok(result + &text[copied..]);
        };
        if budget::spend_operation() {
            return Err("stopped".to_owned());
        }
        budget::reserve(pieces.len().saturating_mul(whole.len()))?;
        pace.advance(pieces.len())?;
        result.push_str(&text[copied..whole.start()]);
        for (literal, group) in &pieces {
            result.push_str(literal);
            if *group == 0 {
                result.push_str(&text[whole.range()]);
            } else if let (Some(start), Some(end)) = (slots[2 * group], slots[2 * group + 1]) {
                result.push_str(&text[start.get()..end.get()]);
            }
        }
        result.push_str(&end);
        limits.check_string(result.len())?;
        copied = whole.end();
    }
}
