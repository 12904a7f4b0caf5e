//! A script that is a single syntax tree, set up so that a run does as little as it can.

use std::sync::{Arc, Mutex};

use rhai::{
    AST, ASTFlags, ASTNode, Caches, Dynamic, Engine, EvalAltResult, EvalContext, Expr, Identifier, Module, Position,
    Scope, Stmt, StmtBlock,
};

use super::reach;
use super::usage::{Usage, call_in};
use super::walk::walk;
use crate::json::Parts;
use crate::sandbox::budget;

/// What Rhai counts for `let name = event.data;`.
const OPERATIONS_OF_OPENING: usize = 4;
/// A script can call functions by names that come from its data, and Rhai remembers each.
const MAX_REMEMBERED_CALLS: usize = 256;

pub struct Prepared {
    /// What the script can reach of `event.data`.
    pub parts: Parts,
    /// If it opens with `let name = event.data;` and never looks there again, the data is moved there, not copied.
    pub data_variable: Option<Identifier>,
    pub sees_event: bool,
    pub sees_ctx: bool,
    /// The statements after that opening.
    body: Expr,
    functions: Arc<Module>,
    /// Which function each name and list of types resolves to. It holds no value of any run.
    resolutions: Mutex<Option<Box<Caches>>>,
}

impl Prepared {
    pub fn new(ast: &AST, placeholders_see_event: bool) -> Self {
        let (parts, data_variable) = match placeholders_see_event {
            true => (Parts::ALL, None),
            false => (reach::parts_of_data(ast), sole_holder_of_data(ast)),
        };
        let functions = ast.shared_lib().clone();
        let rest = AST::new(ast.statements()[usize::from(data_variable.is_some())..].to_vec(), functions.clone());
        Self {
            parts,
            data_variable,
            sees_event: placeholders_see_event || can_see(&rest, "event"),
            sees_ctx: can_see(&rest, "ctx"),
            body: Expr::Stmt(StmtBlock::new(rest.statements().to_vec(), Position::NONE, Position::NONE).into()),
            functions,
            resolutions: Mutex::default(),
        }
    }

    /// As `Engine::eval_ast_with_scope`, which would resolve every function anew. `scope` has the data's variable.
    pub fn evaluate(&self, engine: &Engine, scope: &mut Scope) -> Result<Dynamic, Box<EvalAltResult>> {
        if self.data_variable.is_some() {
            for _ in 0..OPERATIONS_OF_OPENING {
                budget::spend_operation();
            }
        }
        let spare = || self.resolutions.lock().expect("nothing that holds this lock panics");
        let mut caches = spare().take().unwrap_or_default();
        let mut state = engine.new_global_runtime_state();
        state.lib.push(self.functions.clone());
        let mut context = EvalContext::new(engine, &mut state, &mut caches, scope, None);
        #[allow(deprecated, reason = "Rhai marks this as volatile, not as going away")]
        let result = context.eval_expression_tree_raw(&(&self.body).into(), false);
        if caches.fn_resolution_cache_mut().dict.len() <= MAX_REMEMBERED_CALLS {
            *spare() = Some(caches);
        }
        result.or_else(|error| match *error {
            EvalAltResult::Return(value, _) | EvalAltResult::Exit(value, _) => Ok(value),
            _ => Err(error),
        })
    }
}

fn can_see(ast: &AST, name: &str) -> bool {
    let mut seen = false;
    walk(ast, |path| {
        seen = match path.last() {
            Some(ASTNode::Expr(Expr::Variable(variable, ..))) => variable.1 == name,
            Some(ASTNode::Stmt(Stmt::Export(..))) => true,
            node => node.and_then(call_in).is_some_and(|call| call.name == "is_def_var"),
        };
        !seen
    });
    seen
}

fn sole_holder_of_data(ast: &AST) -> Option<Identifier> {
    let (Stmt::Var(declaration, flags, _), rest) = ast.statements().split_first()? else {
        return None;
    };
    let (name, Expr::Dot(access, ..), None) = &**declaration else {
        return None;
    };
    let (Expr::Variable(variable, ..), Expr::Property(property, _)) = (&access.lhs, &access.rhs) else {
        return None;
    };
    if *flags != ASTFlags::empty() || variable.1 != "event" || !variable.2.is_empty() || property.2 != "data" {
        return None;
    }
    let mut later = Usage::default();
    later.note_all_in(&AST::new(rest.iter().cloned(), ast.shared_lib().clone())).ok()?;
    (!later.data).then(|| name.as_str().into())
}
