//! From source text to a program. Nothing here optimises or runs any of the script.

mod blocks;
pub mod imports;
pub mod names;
pub mod outline;
pub mod placeholders;
mod prepared;
mod reach;
mod tags;
mod tokens;
pub mod usage;
mod walk;

use std::collections::HashMap;
use std::sync::Arc;

use rhai::{AST, Engine};

use crate::engine;
use crate::failure::Failure;
use crate::sandbox::limits::Limits;
use crate::sandbox::stack::{self, Shortage};
use blocks::Blocks;
use names::Names;
use placeholders::{Environment, Lookups};
use prepared::Prepared;
use usage::Usage;

/// Enough for the parser at the largest `max_expr_depth`.
const PARSER_STACK: usize = 64 << 20;

pub struct Source<'a> {
    pub code: &'a str,
    /// The text of each resource that may be imported, by key.
    pub modules: &'a HashMap<String, String>,
    /// Given for a resource script, which is a template.
    pub environment: Option<Environment>,
}

pub struct Program {
    pub engine: Engine,
    pub limits: Limits,
    pub returns_events: bool,
    pub usage: Usage,
    pub names: Names,
    pub lookups: Arc<Lookups>,
    /// For a script with no blocks and no imports.
    pub prepared: Option<Prepared>,
    blocks: Blocks,
    /// One for each way that the blocks' conditions can fall.
    variants: Vec<Arc<AST>>,
    imported: Vec<(String, Arc<AST>)>,
}

impl Program {
    pub fn compile(source: &Source, limits: Limits, returns_events: bool) -> Result<Result<Self, Failure>, Shortage> {
        stack::fixed(PARSER_STACK, || {
            let (blocks, lookups) = match &source.environment {
                Some(environment) => placeholders::expand(source, environment)?,
                None => (Blocks::plain(source.code), Lookups::default()),
            };
            let lookups = Arc::new(lookups);
            let mut engine = engine::sandboxed(limits, lookups.clone());
            let mut usage = lookups.usage.clone();
            let mut modules = imports::Modules::default();
            let mut compiled: HashMap<String, Arc<AST>> = HashMap::new();
            let mut variants = Vec::new();
            for code in blocks.variants() {
                if !compiled.contains_key(&code) {
                    let ast = modules.compile(&engine, &code, source.modules, &mut usage)?;
                    compiled.insert(code.clone(), Arc::new(ast));
                }
                variants.push(compiled[&code].clone());
            }
            let names = std::mem::take(&mut modules.names);
            let imported = modules.trees();
            engine.set_module_resolver(modules);
            if usage.special_variables {
                engine::resolve_special_variables(&mut engine, limits, lookups.clone());
            }
            usage.envelope |= returns_events;
            let prepared = match &variants[..] {
                [only] if imported.is_empty() => Some(Prepared::new(only, lookups.needs_context)),
                _ => None,
            };
            Ok(Self { engine, limits, returns_events, usage, names, lookups, prepared, blocks, variants, imported })
        })
    }

    /// The script with all of its blocks' conditions false and with all true, then each module under its key.
    pub fn outline(&self) -> Result<Vec<outline::Outline>, Shortage> {
        let last = self.variants.iter().skip(1).next_back();
        let own = self.variants.first().into_iter().chain(last).map(|ast| (None, ast));
        let trees = own.chain(self.imported.iter().map(|(key, ast)| (Some(key.clone()), ast)));
        stack::fixed(PARSER_STACK, || trees.map(|(key, ast)| (key, outline::rows(ast))).collect())
    }

    /// The code for the event that `lookups` remembers.
    pub fn choose_variant(&self) -> Result<&AST, String> {
        Ok(&self.variants[self.blocks.choose()?])
    }
}
