//! Which parts of `event.data` a script can reach, so that the rest need not become values.
//!
//! A value is followed through fields, indexes, `len()`, `let` and `for`. Any other use needs all of it. Variables
//! are told apart only by name, which can overstate what is needed but never understates it.

use std::collections::HashMap;
use std::ptr;

use rhai::{AST, ASTNode, Expr, Identifier, Stmt};

use super::usage::continues_chain;
use super::walk::walk;
use crate::json::Parts;

/// Variables can refer to each other in circles. Past these bounds, whole values are read.
const MAX_DEPTH: usize = 32;
const MAX_USES_FOLLOWED: usize = 10_000;

enum Step {
    Field(Identifier),
    Item,
}

enum End {
    Whole,
    /// Only the way there matters, as for the items of an array that is counted.
    Unseen,
    Variable(Identifier),
}

/// One mention of a variable: the way into its value, and what becomes of the part at the end.
struct Use {
    steps: Vec<Step>,
    end: End,
}

pub fn parts_of_data(ast: &AST) -> Parts {
    let len_is_builtin = ast.iter_functions().all(|function| function.name != "len");
    let mut uses: HashMap<Identifier, Vec<Use>> = HashMap::new();
    walk(ast, |path| {
        if let [above @ .., ASTNode::Expr(node @ Expr::Variable(variable, ..))] = path {
            uses.entry(variable.1.as_str().into()).or_default().push(use_of(node, above, len_is_builtin));
        }
        true
    });
    let mut event = Parts::default();
    Follower { uses: &uses, followed: 0 }.follow("event", &mut event, 0);
    if event.covers_any_map() { Parts::ALL } else { std::mem::take(event.field("data")) }
}

fn use_of(variable: &Expr, above: &[ASTNode], len_is_builtin: bool) -> Use {
    let mut steps = Vec::new();
    let (value, above) = match above {
        [above @ .., ASTNode::Expr(chain @ (Expr::Dot(link, ..) | Expr::Index(link, ..)))]
            if ptr::eq(&link.lhs, variable) && !is_rest_of_chain(chain, above) =>
        {
            if let Some(end) = take_steps(chain, len_is_builtin, &mut steps) {
                return Use { steps, end };
            }
            (*chain, above)
        }
        _ => (variable, above),
    };
    let end = match above.last() {
        Some(ASTNode::Stmt(Stmt::Var(declaration, ..))) if ptr::eq(&declaration.1, value) => {
            End::Variable(declaration.0.as_str().into())
        }
        Some(ASTNode::Stmt(Stmt::For(parts, ..))) if ptr::eq(&parts.2.expr, value) => {
            steps.push(Step::Item);
            End::Variable(parts.0.as_str().into())
        }
        _ => End::Whole,
    };
    Use { steps, end }
}

/// In `a[i].b`, Rhai holds `i` and `b` as it would hold `i.b`.
fn is_rest_of_chain(chain: &Expr, above: &[ASTNode]) -> bool {
    matches!(above.last(), Some(ASTNode::Expr(access @ (Expr::Dot(link, ..) | Expr::Index(link, ..))))
        if ptr::eq(&link.rhs, chain) && continues_chain(access))
}

/// Goes along a chain of accesses. Gives an end if a method call cuts it short.
fn take_steps(mut access: &Expr, len_is_builtin: bool, steps: &mut Vec<Step>) -> Option<End> {
    while let Expr::Dot(link, ..) | Expr::Index(link, ..) = access {
        let (taken, rest) = match &link.rhs {
            rest @ (Expr::Dot(next, ..) | Expr::Index(next, ..)) if continues_chain(access) => (&next.lhs, Some(rest)),
            last => (last, None),
        };
        steps.push(match (access, taken) {
            (Expr::Index(..), Expr::StringConstant(key, _)) => Step::Field(key.as_str().into()),
            (Expr::Index(..), _) => Step::Item,
            (_, Expr::Property(property, _)) => Step::Field(property.2.as_str().into()),
            (_, Expr::MethodCall(call, _)) if len_is_builtin && call.name == "len" && call.args.is_empty() => {
                steps.push(Step::Item);
                return Some(End::Unseen);
            }
            _ => return Some(End::Whole),
        });
        access = rest?;
    }
    None
}

struct Follower<'a> {
    uses: &'a HashMap<Identifier, Vec<Use>>,
    followed: usize,
}

impl Follower<'_> {
    /// Adds to `parts` all that is reached through the variables of this name.
    fn follow(&mut self, name: &str, parts: &mut Parts, depth: usize) {
        for Use { steps, end } in self.uses.get(name).into_iter().flatten() {
            self.followed += 1;
            let depth = depth + 1 + steps.len();
            if depth > MAX_DEPTH || self.followed > MAX_USES_FOLLOWED {
                return parts.add_all();
            }
            let part = steps.iter().fold(&mut *parts, |part, step| match step {
                Step::Field(key) => part.field(key),
                Step::Item => part.items(),
            });
            match end {
                End::Whole => part.add_all(),
                End::Unseen => {}
                End::Variable(name) => self.follow(name, part, depth),
            }
        }
    }
}
