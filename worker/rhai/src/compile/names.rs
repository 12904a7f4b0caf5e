//! Names that a script uses and nothing defines. Scopes are ignored, so that a report is almost surely a typo.

use std::collections::{BTreeSet, HashSet};

use pyo3::IntoPyObject;
use rhai::{AST, ASTNode, Engine, Expr, Position, Stmt};

use super::usage::{call_in, field_taken};
use super::walk::walk;
use crate::run::EVENT_KEYS;

/// Functions that are part of the interpreter, not of a package.
const KEYWORDS: [&str; 9] =
    ["Fn", "call", "curry", "type_of", "is_shared", "is_def_var", "is_def_fn", "print", "debug"];
const CTX_KEYS: [&str; 3] = ["meta", "cache", "resource"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Function,
    Variable,
    Field,
}

#[derive(IntoPyObject)]
pub struct UnknownName {
    kind: &'static str,
    name: String,
    line: Option<usize>,
    column: Option<usize>,
    resource: Option<String>,
    known: Vec<String>,
}

#[derive(Default)]
pub struct Names {
    uses: Vec<(Kind, String, Position, Option<String>)>,
    /// Also every map key, since one may hold a closure.
    functions: BTreeSet<String>,
    variables: BTreeSet<String>,
}

impl Names {
    pub fn note_all_in(&mut self, ast: &AST, resource: Option<&String>) {
        for function in ast.iter_functions() {
            self.functions.insert(function.name.to_owned());
            self.variables.insert(function.name.to_owned());
        }
        walk(ast, |path| {
            if let Some((kind, name, position)) = self.note(path) {
                self.uses.push((kind, name, position, resource.cloned()));
            }
            true
        });
    }

    /// Records what the last node defines, and gives the name that it uses.
    fn note(&mut self, path: &[ASTNode]) -> Option<(Kind, String, Position)> {
        let (node, above) = path.split_last()?;
        match node {
            ASTNode::Stmt(Stmt::Var(declaration, ..)) => drop(self.variables.insert(declaration.0.name.to_string())),
            ASTNode::Expr(Expr::Property(property, _)) => drop(self.functions.insert(property.2.to_string())),
            ASTNode::Expr(Expr::Map(map, _)) => self.functions.extend(map.1.keys().map(ToString::to_string)),
            ASTNode::Expr(expression @ Expr::Variable(variable, _, position)) if variable.2.is_empty() => {
                let name = variable.1.as_str();
                if variable.0.is_some() {
                    self.variables.insert(name.to_owned());
                } else if matches!(name, "event" | "ctx") {
                    let field = field_taken(above.last()?, expression)?;
                    return Some((Kind::Field, format!("{name}.{field}"), *position));
                } else if is_spelt_out(name) {
                    return Some((Kind::Variable, name.to_owned(), *position));
                }
            }
            _ => {
                let call = call_in(node)?;
                if call.namespace.is_empty() && is_spelt_out(&call.name) {
                    return Some((Kind::Function, call.name.to_string(), node.position()));
                }
            }
        }
        None
    }

    /// The first use of each.
    pub fn unknown(&self, engine: &Engine) -> Vec<UnknownName> {
        let mut functions = self.functions.clone();
        functions.extend(engine.collect_fn_metadata(None, |function| Some(function.metadata.name.to_string()), true));
        functions.extend(KEYWORDS.map(String::from));
        let mut variables = self.variables.clone();
        variables.extend(["event", "ctx"].map(String::from));
        let mut fields = BTreeSet::from(EVENT_KEYS.map(|key| format!("event.{key}")));
        fields.extend(CTX_KEYS.map(|key| format!("ctx.{key}")));

        let mut seen = HashSet::new();
        let first_uses = self.uses.iter().filter(|(kind, name, ..)| seen.insert((*kind, name.clone())));
        let unknown = first_uses.filter_map(|(kind, name, position, resource)| {
            let (kind, known) = match kind {
                Kind::Function => ("function", &functions),
                Kind::Variable => ("variable", &variables),
                // The script has its own variable of that name.
                Kind::Field if self.variables.contains(name.split('.').next()?) => return None,
                Kind::Field => ("field", &fields),
            };
            (!known.contains(name)).then(|| UnknownName {
                kind,
                name: name.clone(),
                line: position.line(),
                column: position.position(),
                resource: resource.clone(),
                known: known.iter().filter(|name| is_spelt_out(name) && !name.contains('$')).cloned().collect(),
            })
        });
        unknown.collect()
    }
}

/// False for operators, and for the variables that stand for placeholders.
fn is_spelt_out(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() || first == '_')
}
