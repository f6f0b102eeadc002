//! Reads and builds the nodes of an expression's tree.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, Expr as Node, LiteralValue, SelectExpr, operators},
};

use crate::{domain::wire::Value, policy::expr::scope};

/// Turns `a['b']` into `a.b`, so that both are checked and looked up alike.
pub(super) fn index_to_select(tree: &mut IdedExpr) {
    match &mut tree.expr {
        Node::Select(select) => index_to_select(&mut select.operand),
        Node::Call(CallExpr {
            func_name, args, ..
        }) if func_name == operators::INDEX => {
            if let [operand, key] = &mut args[..]
                && let Some(Value::Text(field)) = constant(key)
                && !field.contains('.')
            {
                index_to_select(operand);
                tree.expr = Node::Select(SelectExpr {
                    operand: Box::new(operand.clone()),
                    field,
                    test: false,
                });
            }
        }
        _ => {}
    }
}

/// The dotted name that this tree is, if it is nothing else.
pub(super) fn dotted(tree: &IdedExpr) -> Option<String> {
    match &tree.expr {
        Node::Ident(name) => Some(name.clone()),
        Node::Select(select) if !select.test => {
            Some(format!("{}.{}", dotted(&select.operand)?, select.field))
        }
        _ => None,
    }
}

pub(super) fn constant(tree: &IdedExpr) -> Option<Value> {
    let Node::Literal(literal) = &tree.expr else {
        return None;
    };
    scope::from_cel(&cel::Value::try_from(literal.to_val().as_ref()).ok()?).ok()
}

pub(super) fn node(expr: Node) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub(super) fn text_node(text: &str) -> IdedExpr {
    node(Node::Literal(LiteralValue::String(text.to_owned().into())))
}

pub(super) fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Node::Call(CallExpr {
        func_name: function.into(),
        target: None,
        args,
    }))
}
