//! `import "lib/money" as money;` loads the resource `lib/money.rhai`, and nothing else can be imported.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use rhai::{AST, ASTNode, Engine, EvalAltResult, Expr, Module, ModuleResolver, Position, Scope, Stmt, Token};

use super::names::Names;
use super::tokens::tokens;
use super::usage::Usage;
use super::walk::walk;
use crate::failure::Failure;
use crate::sandbox::budget;

fn resource_key(path: &str) -> String {
    format!("{}.rhai", path.strip_suffix(".rhai").unwrap_or(path))
}

/// The resources that `code` imports. Works on code that does not compile.
pub fn named_in(code: &str) -> Vec<String> {
    let tokens = tokens(code);
    let keys = tokens.windows(2).filter_map(|pair| match (&pair[0].token, &pair[1].token) {
        (Token::Import, Token::StringConstant(path)) => Some(resource_key(path)),
        _ => None,
    });
    keys.collect()
}

#[derive(Default)]
pub struct Modules {
    /// A module's top-level statements run once, in the first run that imports it.
    compiled: HashMap<String, (Arc<AST>, OnceLock<Arc<Module>>)>,
    being_compiled: Vec<String>,
    pub names: Names,
}

impl Modules {
    pub fn trees(&self) -> Vec<(String, Arc<AST>)> {
        self.compiled.iter().map(|(key, (ast, _))| (key.clone(), ast.clone())).collect()
    }

    /// Compiles `code` and every module that it leads to.
    pub fn compile(
        &mut self,
        engine: &Engine,
        code: &str,
        resources: &HashMap<String, String>,
        usage: &mut Usage,
    ) -> Result<AST, Failure> {
        let ast = engine.compile(code).map_err(Failure::of_parsing)?;
        usage.note_all_in(&ast)?;
        self.names.note_all_in(&ast, self.being_compiled.last());
        for (key, position) in imports_of(&ast)? {
            if self.being_compiled.contains(&key) {
                let circle = self.being_compiled.join(" -> ");
                return Err(Failure::at(position, format!("imports go in a circle: {circle} -> {key}")));
            }
            if self.compiled.contains_key(&key) {
                continue;
            }
            let missing = || Failure::at(position, format!("cannot import: there is no resource `{key}`"));
            let text = resources.get(&key).ok_or_else(missing)?;
            self.being_compiled.push(key.clone());
            let mut module = self.compile(engine, text, resources, usage).map_err(|failure| failure.within(&key))?;
            self.being_compiled.pop();
            module.set_source(key.as_str());
            self.compiled.insert(key, (Arc::new(module), OnceLock::new()));
        }
        Ok(ast)
    }
}

fn imports_of(ast: &AST) -> Result<Vec<(String, Position)>, Failure> {
    let mut imports = Vec::new();
    walk(ast, |path| {
        if let [.., ASTNode::Stmt(Stmt::Import(import, _))] = path {
            imports.push(match &import.0 {
                Expr::StringConstant(path, position) => Ok((resource_key(path), *position)),
                other => {
                    Err(Failure::at(other.start_position(), "`import` takes a plain string that names a resource"))
                }
            });
        }
        true
    });
    imports.into_iter().collect()
}

impl ModuleResolver for Modules {
    fn resolve(
        &self,
        engine: &Engine,
        _: Option<&str>,
        path: &str,
        position: Position,
    ) -> Result<Arc<Module>, Box<EvalAltResult>> {
        let key = resource_key(path);
        let Some((ast, evaluated)) = self.compiled.get(&key) else {
            return Err(EvalAltResult::ErrorModuleNotFound(key, position).into());
        };
        if let Some(module) = evaluated.get() {
            return Ok(module.clone());
        }
        let module = Module::eval_ast_as_new(Scope::new(), ast, engine)
            .map_err(|error| EvalAltResult::ErrorInModule(key, error, position))?;
        if budget::is_stopped() {
            return Err(EvalAltResult::ErrorTerminated(().into(), position).into());
        }
        Ok(evaluated.get_or_init(|| module.into()).clone())
    }
}
