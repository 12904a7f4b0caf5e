//! Compiles a pattern as the `regex` crate does, in stages between which the run can stop.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::{MatchKind, meta};
use regex_syntax::ast::{self, Ast, ClassSetItem};
use regex_syntax::hir::translate::{Translator, TranslatorBuilder};
use regex_syntax::hir::{Hir, HirKind};

use super::dfa::Dfas;
use crate::helpers::excerpt;
use crate::sandbox::budget::{self, Stop};
use crate::sandbox::clock;

const MAX_BYTES: usize = 10 << 20;
/// An automaton of this size is built in a few milliseconds.
const MAX_INLINE_BYTES: usize = 128 << 10;
/// The least that parsing takes, for each byte of the pattern.
const PARSE_NANOS: u64 = 200;
const PARSE_MEMORY: usize = 32;

pub struct Pattern {
    pub regex: meta::Regex,
    /// Roughly the most states that a search can be in at once.
    pub width: usize,
    hir: Hir,
    automata: OnceLock<Automata>,
    automata_are_wanted: AtomicBool,
}

/// What a stepwise search needs.
pub struct Automata {
    pub nfa: NFA,
    pub dfas: Option<Dfas>,
    pub prefilter: Option<Prefilter>,
}

impl Pattern {
    pub fn compile(source: &str) -> Result<Self, String> {
        let invalid = |cause: String| format!("{} is not a valid regular expression: {cause}", excerpt(source));
        budget::require_time(Duration::from_nanos(PARSE_NANOS * source.len() as u64))?;
        budget::reserve(PARSE_MEMORY * source.len())?;
        let ast = ast::parse::Parser::new().parse(source).map_err(|error| invalid(error.kind().to_string()))?;
        ast::visit(&ast, Rehearsal { ignores_case: vec![false], bytes: 0 })?;
        let hir = Translator::new().translate(source, &ast).map_err(|error| invalid(error.kind().to_string()))?;
        clock::check()?;
        let limit = if budget::is_inline() { MAX_INLINE_BYTES } else { MAX_BYTES };
        let config = meta::Config::new().nfa_size_limit(Some(limit));
        let regex = meta::Builder::new().configure(config).build_from_hir(&hir).map_err(|error| {
            invalid(match error.size_limit() {
                Some(_) if budget::is_inline() => leave_to_a_thread(),
                Some(limit) => format!("Compiled regex exceeds size limit of {limit} bytes."),
                None => error.to_string(),
            })
        })?;
        Ok(Self { regex, width: width(&hir), hir, automata: OnceLock::new(), automata_are_wanted: false.into() })
    }

    /// Builds what a run on the event loop had no time to, so that the next one can stay there.
    pub fn catch_up(&self) -> Result<(), String> {
        if self.automata_are_wanted.load(Ordering::Relaxed) && !budget::is_inline() {
            self.automata()?;
        }
        Ok(())
    }

    pub fn automata(&self) -> Result<&Automata, String> {
        if let Some(automata) = self.automata.get() {
            return Ok(automata);
        }
        self.automata_are_wanted.store(true, Ordering::Relaxed);
        // The pattern has passed `MAX_BYTES`, unless it is a list of words, which is as large as its source.
        let config = thompson::Config::new().nfa_size_limit(budget::is_inline().then_some(MAX_INLINE_BYTES));
        let build = |config| {
            clock::check()?;
            let nfa = thompson::Compiler::new().configure(config).build_from_hir(&self.hir);
            nfa.map_err(|error| if budget::is_inline() { leave_to_a_thread() } else { error.to_string() })
        };
        let nfa = build(config.clone())?;
        let reverse = build(config.reverse(true).which_captures(WhichCaptures::None))?;
        let prefilter = Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &self.hir)
            .filter(|prefilter| prefilter.is_fast() && !nfa.is_always_start_anchored());
        let dfas = Dfas::new(nfa.clone(), reverse, prefilter.is_some());
        Ok(self.automata.get_or_init(|| Automata { nfa, dfas, prefilter }))
    }
}

fn leave_to_a_thread() -> String {
    drop(budget::stop(Stop::NeedsThread));
    "stopped".to_owned()
}

fn width(hir: &Hir) -> usize {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => 1,
        HirKind::Class(_) => 2,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => width(&group.sub).saturating_add(2),
        HirKind::Repetition(repeat) => {
            let copies = repeat.max.unwrap_or(repeat.min).max(1) as usize;
            width(&repeat.sub).saturating_add(1).saturating_mul(copies)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => parts.iter().map(width).fold(1, usize::saturating_add),
    }
}

/// A class of a few bytes can take milliseconds and kilobytes to expand. Expanding each by itself first shows
/// whether the run can afford them all.
struct Rehearsal {
    /// For each open group.
    ignores_case: Vec<bool>,
    bytes: usize,
}

impl Rehearsal {
    fn ignores_case(&mut self) -> &mut bool {
        self.ignores_case.last_mut().expect("the whole pattern is a group")
    }

    fn apply(&mut self, flags: Option<&ast::Flags>) {
        if let Some(state) = flags.and_then(|flags| flags.flag_state(ast::Flag::CaseInsensitive)) {
            *self.ignores_case() = state;
        }
    }

    /// The bytes that the class takes.
    fn expand(&mut self, class: &Ast) -> Result<usize, String> {
        clock::check()?;
        let mut translator = TranslatorBuilder::new().case_insensitive(*self.ignores_case()).build();
        // An error would hold a copy of the source. The real translation reports it.
        Ok(match translator.translate("", class).as_ref().map(Hir::kind) {
            Ok(HirKind::Class(regex_syntax::hir::Class::Unicode(class))) => size_of_val(class.ranges()),
            _ => 0,
        })
    }
}

impl ast::Visitor for Rehearsal {
    type Output = ();
    type Err = String;

    fn finish(self) -> Result<(), String> {
        clock::check()
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), String> {
        match node {
            Ast::Group(group) => {
                let outer = *self.ignores_case();
                self.ignores_case.push(outer);
                self.apply(group.flags());
            }
            Ast::Flags(set) => self.apply(Some(&set.flags)),
            _ => {}
        }
        Ok(())
    }

    fn visit_post(&mut self, node: &Ast) -> Result<(), String> {
        match node {
            Ast::Group(_) => drop(self.ignores_case.pop()),
            Ast::ClassUnicode(_) | Ast::ClassPerl(_) | Ast::ClassBracketed(_) => {
                self.bytes += self.expand(node)?;
                budget::reserve(self.bytes)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_post(&mut self, item: &ClassSetItem) -> Result<(), String> {
        let class = match item {
            ClassSetItem::Unicode(class) => Ast::class_unicode(class.clone()),
            ClassSetItem::Perl(class) => Ast::class_perl(class.clone()),
            ClassSetItem::Bracketed(class) => Ast::class_bracketed((**class).clone()),
            _ => return Ok(()),
        };
        self.expand(&class).map(drop)
    }

    fn visit_class_set_binary_op_post(&mut self, operation: &ast::ClassSetBinaryOp) -> Result<(), String> {
        let kind = (*operation.rhs).clone();
        self.expand(&Ast::class_bracketed(ast::ClassBracketed { span: operation.span, negated: false, kind })).map(drop)
    }
}
