//! A script's syntax tree as plain rows, from which Python finds likely mistakes and explains failures.

use rhai::{AST, ASTFlags, ASTNode, Expr, FnCallExpr, FnPtr, Position, Stmt};

/// Rhai gives one function's body only by a search through them all.
const MAX_FUNCTIONS: usize = 1000;

/// Depth, kind, text, line and column. A node's children follow it, one level deeper.
pub type Row = (usize, &'static str, String, usize, usize);

/// The key of the module, or `None` for the script itself, and its rows.
pub type Outline = (Option<String>, Vec<Row>);

/// A `script` root with the top-level statements, then a `function` root for each function and closure.
pub fn rows(ast: &AST) -> Vec<Row> {
    let mut rows = vec![(0, "script", String::new(), 0, 0)];
    for statement in ast.statements() {
        statement.walk(&mut Vec::new(), &mut |path: &[ASTNode]| add(path, &mut rows));
    }
    for function in ast.iter_functions().take(MAX_FUNCTIONS) {
        rows.push((0, "function", function.name.to_owned(), 0, 0));
        rows.extend(function.params.iter().map(|name| (1, "parameter", (*name).to_owned(), 0, 0)));
        let wanted = (function.name, function.params.len());
        let alone = ast.clone_functions_only_filtered(|_, _, _, name, parameters| (name, parameters) == wanted);
        alone.walk(&mut |path: &[ASTNode]| add(path, &mut rows));
    }
    rows
}

fn add(path: &[ASTNode], rows: &mut Vec<Row>) -> bool {
    let (kind, text, position) = match path.last() {
        Some(ASTNode::Stmt(statement)) => of_statement(statement),
        Some(ASTNode::Expr(expression)) => of_expression(expression),
        _ => ("other", String::new(), Position::NONE),
    };
    rows.push((path.len(), kind, text, position.line().unwrap_or(0), position.position().unwrap_or(0)));
    true
}

fn of_statement(statement: &Stmt) -> (&'static str, String, Position) {
    let (kind, text) = match statement {
        Stmt::Var(declaration, ..) => ("let", declaration.0.name.to_string()),
        Stmt::Assignment(assignment) => return ("assign", String::new(), assignment.0.position()),
        Stmt::FnCall(call, _) => ("call", name_of(call)),
        Stmt::For(parts, _) => ("for", parts.0.name.to_string()),
        Stmt::While(..) | Stmt::Do(..) => ("while", String::new()),
        Stmt::If(..) => ("if", String::new()),
        Stmt::Block(_) => ("block", String::new()),
        Stmt::Expr(_) => ("expression", String::new()),
        Stmt::Return(_, flags, _) if flags.contains(ASTFlags::BREAK) => ("throw", String::new()),
        Stmt::Return(..) => ("return", String::new()),
        _ => ("other", String::new()),
    };
    (kind, text, statement.position())
}

fn of_expression(expression: &Expr) -> (&'static str, String, Position) {
    let (kind, text) = match expression {
        Expr::Variable(variable, ..) if variable.2.is_empty() => ("variable", variable.1.to_string()),
        Expr::Property(property, _) => ("field", property.2.to_string()),
        Expr::FnCall(call, _) => ("call", name_of(call)),
        Expr::MethodCall(call, _) => ("method", name_of(call)),
        Expr::Dot(..) => ("dot", String::new()),
        Expr::Index(_, flags, _) if flags.contains(ASTFlags::BREAK) => ("last bracket", String::new()),
        Expr::Index(..) => ("bracket", String::new()),
        Expr::StringConstant(text, _) => ("string", text.to_string()),
        Expr::IntegerConstant(number, _) => ("number", number.to_string()),
        Expr::FloatConstant(number, _) => ("number", number.to_string()),
        Expr::Unit(_) => ("unit", String::new()),
        Expr::InterpolatedString(..) => ("interpolation", String::new()),
        Expr::Array(..) | Expr::Map(..) => ("collection", String::new()),
        Expr::And(..) | Expr::Or(..) => ("logic", String::new()),
        Expr::Coalesce(..) => ("default", String::new()),
        Expr::Stmt(_) => ("block", String::new()),
        Expr::DynamicConstant(value, _) => match value.read_lock::<FnPtr>() {
            Some(closure) => ("closure", closure.fn_name().to_owned()),
            None => ("other", String::new()),
        },
        _ => ("other", String::new()),
    };
    (kind, text, expression.position())
}

fn name_of(call: &FnCallExpr) -> String {
    if call.namespace.is_empty() { call.name.to_string() } else { format!("{}::{}", call.namespace, call.name) }
}
