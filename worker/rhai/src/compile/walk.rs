//! Visits every node of a script. Rhai's own walk leaves out the value of a `break`.

use rhai::{AST, ASTNode, Stmt};

/// `on_node` gets the path from a top-level statement down to each node, and ends the walk by giving false.
pub fn walk(ast: &AST, mut on_node: impl FnMut(&[ASTNode]) -> bool) {
    ast.walk(&mut |path| visit(path, &mut on_node));
}

fn visit(path: &[ASTNode], on_node: &mut dyn FnMut(&[ASTNode]) -> bool) -> bool {
    on_node(path)
        && match path {
            [.., ASTNode::Stmt(Stmt::BreakLoop(Some(value), ..))] => {
                value.walk(&mut path.to_vec(), &mut |path: &[ASTNode]| visit(path, on_node))
            }
            _ => true,
        }
}
