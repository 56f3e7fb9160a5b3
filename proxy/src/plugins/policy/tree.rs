//! Reads and builds CEL's syntax tree.

use cel::IdedExpr;
use cel::common::ast::operators::{ADD, IN, LOGICAL_AND, LOGICAL_OR};
use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, LiteralValue};

/// Turns `in`, `exists` or `all` over a list that the rule puts together into the same test of each
/// half. Otherwise one absent part would make the whole list absent, and hide the other parts.
pub(super) fn spread(test: &IdedExpr) -> Option<IdedExpr> {
    match (&test.expr, operation(test)) {
        (_, Some((IN, [item, list]))) => {
            let tests = halves(list)?.map(|half| call(IN, [item.clone(), half]));
            Some(call(LOGICAL_OR, tests))
        }
        (Expr::Comprehension(each), _) if is_logic(test) => {
            let over = |iter_range| {
                node(Expr::Comprehension(Box::new(ComprehensionExpr {
                    iter_range,
                    ..(**each).clone()
                })))
            };
            let (operator, _) = operation(&each.loop_step)?;
            Some(call(operator, halves(&each.iter_range)?.map(over)))
        }
        _ => None,
    }
}

fn halves(list: &IdedExpr) -> Option<[IdedExpr; 2]> {
    match (&list.expr, operation(list)) {
        (_, Some((ADD, [left, right]))) => Some([left.clone(), right.clone()]),
        (Expr::List(list), _)
            if list.elements.len() > 1 && !list.elements.iter().all(is_literal) =>
        {
            let (mut left, mut right) = (list.clone(), list.clone());
            right.elements = left.elements.split_off(list.elements.len() / 2);
            Some([left, right].map(|half| node(Expr::List(half))))
        }
        _ => None,
    }
}

pub(super) fn is_literal(node: &IdedExpr) -> bool {
    matches!(node.expr, Expr::Literal(_))
}

/// Whether it is `&&`, `||`, `all` or `exists`, which one operand can decide without the others.
pub(super) fn is_logic(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Comprehension(each) => is_logic(&each.loop_step),
        _ => matches!(operation(node), Some((LOGICAL_AND | LOGICAL_OR, _))),
    }
}

pub(super) fn operation(node: &IdedExpr) -> Option<(&str, &[IdedExpr])> {
    match &node.expr {
        Expr::Call(call) => Some((&call.func_name, &call.args)),
        _ => None,
    }
}

/// The text of an expression such as `a.b.c`.
pub(super) fn dotted(node: &IdedExpr) -> Option<String> {
    match &node.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(select) if !select.test => {
            Some(format!("{}.{}", dotted(&select.operand)?, select.field))
        }
        _ => None,
    }
}

pub(super) fn call<const N: usize>(function: &str, arguments: [IdedExpr; N]) -> IdedExpr {
    node(Expr::Call(CallExpr {
        func_name: function.to_owned(),
        target: None,
        args: arguments.into(),
    }))
}

pub(super) fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub(super) fn string(text: &str) -> IdedExpr {
    node(Expr::Literal(LiteralValue::String(text.to_owned().into())))
}
