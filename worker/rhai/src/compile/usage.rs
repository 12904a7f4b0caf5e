//! What a script can see of `event` and `ctx`, so that the rest is never converted.

use rhai::{AST, ASTNode, Expr, FnCallExpr, Stmt};

use super::walk::walk;
use crate::engine;
use crate::failure::Failure;
use crate::host::CACHE_WRITERS;
use crate::sandbox::guards::NO_SLEEP;

#[derive(Clone, Default)]
pub struct Usage {
    pub data: bool,
    pub event_meta: bool,
    pub envelope: bool,
    pub reads_error: bool,
    pub ctx_meta: bool,
    pub cache: bool,
    pub resource: bool,
    pub special_variables: bool,
    calls_cache_writer: bool,
}

impl Usage {
    pub fn writes_cache(&self) -> bool {
        self.cache && self.calls_cache_writer
    }

    /// Notes a use of one field of `event`, or of all of it.
    pub fn note_event(&mut self, field: Option<&str>) {
        self.data |= field.is_none_or(|field| field == "data");
        self.event_meta |= field.is_none_or(|field| field == "meta");
        self.envelope |= !matches!(field, Some("data" | "meta"));
        self.reads_error |= field == Some("error");
    }

    fn note_ctx(&mut self, field: Option<&str>) {
        self.ctx_meta |= field.is_none_or(|field| field == "meta");
        self.cache |= field.is_none_or(|field| field == "cache");
        self.resource |= field.is_none_or(|field| field == "resource");
    }

    pub fn note_all_in(&mut self, ast: &AST) -> Result<(), Failure> {
        let defines_sleep = ast.iter_functions().any(|function| function.name == "sleep");
        let mut refusal = None;
        walk(ast, |path| {
            match path {
                [above @ .., ASTNode::Expr(node @ Expr::Variable(variable, ..))] => {
                    let field = above.last().and_then(|parent| field_taken(parent, node));
                    match variable.1.as_str() {
                        "event" if field == Some("error") && is_assigned(above) => self.envelope = true,
                        "event" => self.note_event(field),
                        "ctx" => self.note_ctx(field),
                        name => self.special_variables |= engine::is_special(name),
                    }
                }
                [.., node] => {
                    if let Some(call) = call_in(node) {
                        self.calls_cache_writer |= CACHE_WRITERS.contains(&call.name.as_str());
                        if call.name == "sleep" && call.args.len() == 1 && is_plain(node, call) && !defines_sleep {
                            refusal = Some(Failure::at(node.position(), NO_SLEEP));
                        }
                    }
                }
                [] => {}
            }
            refusal.is_none()
        });
        refusal.map_or(Ok(()), Err)
    }
}

pub fn call_in<'a>(node: &ASTNode<'a>) -> Option<&'a FnCallExpr> {
    match node {
        ASTNode::Expr(Expr::FnCall(call, _) | Expr::MethodCall(call, _)) | ASTNode::Stmt(Stmt::FnCall(call, _)) => {
            Some(call)
        }
        _ => None,
    }
}

fn is_plain(node: &ASTNode, call: &FnCallExpr) -> bool {
    call.namespace.is_empty() && !matches!(node, ASTNode::Expr(Expr::MethodCall(..)))
}

/// The field that `variable.field` or `variable["field"]` takes. Any other use could see every field.
pub fn field_taken<'a>(parent: &ASTNode<'a>, variable: &Expr) -> Option<&'a str> {
    let ASTNode::Expr(access @ (Expr::Dot(chain, ..) | Expr::Index(chain, ..))) = parent else {
        return None;
    };
    if !std::ptr::eq(&chain.lhs, variable) {
        return None;
    }
    let first = match &chain.rhs {
        Expr::Dot(rest, ..) | Expr::Index(rest, ..) if continues_chain(access) => &rest.lhs,
        only => only,
    };
    match (access, first) {
        (Expr::Dot(..), Expr::Property(property, _)) => Some(&property.2),
        (Expr::Index(..), Expr::StringConstant(key, _)) => Some(key),
        _ => None,
    }
}

/// Tells `x["a"][0]` from `x["a"[0]]`, which parse to the same shape.
pub fn continues_chain(access: &Expr) -> bool {
    !matches!(access, Expr::Index(_, flags, _) if flags.contains(rhai::ASTFlags::BREAK))
}

fn is_assigned(above: &[ASTNode]) -> bool {
    matches!(above, [.., ASTNode::Stmt(Stmt::Assignment(assignment)), ASTNode::Expr(target)]
        if std::ptr::eq(&assignment.1.lhs, *target))
}
