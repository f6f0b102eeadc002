//! Parses an expression and lists what it reads. The CEL crate has no checker, so this is where slips are caught.

mod calls;
mod tree;

use std::collections::BTreeMap;

use cel::{
    IdedExpr,
    common::ast::{
        CallExpr, ComprehensionExpr, EntryExpr, Expr as Node, LiteralValue, SelectExpr, operators,
    },
};
use parking_lot::Mutex;

use self::tree::{call, constant, dotted, index_to_select, node, text_node};
use super::{
    ENV, Expr,
    budget::MAY_GO_ON,
    functions::{IN_LIST, IN_UTC},
};
use crate::{
    domain::wire::Value,
    policy::{
        Globals,
        yaml::{At, Problem},
    },
};

const MAX_BYTES: usize = 2048;
const MAX_DEPTH: u16 = 32;
/// A third loop over lists of any real length would only run into the budget.
const MAX_NESTED_LOOPS: usize = 2;

/// CEL's parser is slow, and a reload brings few new expressions.
static TREES: Mutex<BTreeMap<String, IdedExpr>> = Mutex::new(BTreeMap::new());
const MAX_TREES: usize = 2048;

const TYPES: [&str; 8] = [
    "int",
    "uint",
    "double",
    "string",
    "bool",
    "list",
    "map",
    "null_type",
];

impl Expr {
    /// Parses an expression, refusing unknown functions and work without a bound.
    pub fn parse(source: &At<String>, globals: &Globals) -> Result<Self, Problem> {
        if source.len() > MAX_BYTES {
            return Err(source
                .problem("this expression is too long")
                .help("move parts of it into the tool's `values`"));
        }
        let mut tree = tree_of(source)?;
        let mut walk = Walk {
            source,
            globals,
            ordered_by_var: Vec::new(),
            locals: Vec::new(),
            paths: Vec::new(),
            comparisons: Vec::new(),
            compared_names: Vec::new(),
            is_pairwise: false,
        };
        walk.visit(&mut tree)?;
        Ok(Self {
            source: source.clone(),
            bare_path: dotted(&tree),
            tree,
            paths: walk.paths,
            comparisons: walk.comparisons,
            compared_names: walk.compared_names,
            ordered_by_var: walk.ordered_by_var,
            is_pairwise: walk.is_pairwise,
        })
    }
}

fn tree_of(source: &At<String>) -> Result<IdedExpr, Problem> {
    if let Some(tree) = TREES.lock().get(&source.value) {
        return Ok(tree.clone());
    }
    let parsed = ENV.parser().max_recursion_depth(MAX_DEPTH).parse(source);
    let tree = parsed.map_err(|errors| syntax_problem(source, &errors))?;
    let mut trees = TREES.lock();
    if trees.len() >= MAX_TREES {
        trees.clear();
    }
    trees.insert(source.value.clone(), tree.clone());
    Ok(tree)
}

fn syntax_problem(source: &At<String>, errors: &cel::ParseErrors) -> Problem {
    let first = errors.errors.first().map_or("", |error| &error.msg);
    // The parser goes on to list every token that it would have accepted.
    let reason = first.split(" expecting {").next().unwrap_or(first);
    source
        .problem(format!("cannot read this expression: {reason}"))
        .help("it is CEL: write `&&`, `||`, `!`, `==`, and put text in straight quotes")
}

/// A pass over an expression's tree that checks it, rewrites parts of it, and lists what it
/// reads.
struct Walk<'a> {
    source: &'a At<String>,
    globals: &'a Globals,
    /// Each enclosing loop's own names.
    locals: Vec<[String; 2]>,
    paths: Vec<String>,
    comparisons: Vec<(String, Value)>,
    compared_names: Vec<(String, String)>,
    ordered_by_var: Vec<(String, String)>,
    is_pairwise: bool,
}

impl Walk<'_> {
    fn visit(&mut self, tree: &mut IdedExpr) -> Result<(), Problem> {
        index_to_select(tree);
        if let Some(path) = dotted(tree) {
            if self.is_global(&path) && path.split('.').next() == Some("lists") {
                let problem = self
                    .source
                    .place
                    .word("lists")
                    .problem("a list can only be asked whether it has an entry");
                return Err(problem.help("write `call.customer in lists.NAME`"));
            }
            self.is_pairwise |= !self.locals.is_empty() && self.is_global(&path);
            if self.is_global(&path) && !self.paths.contains(&path) {
                self.paths.push(path);
            }
            return Ok(());
        }
        match &mut tree.expr {
            Node::Select(select) if select.test => {
                // An absent argument reads as null, so `has` must treat null as absent.
                let mut field = node(Node::Select(SelectExpr {
                    test: false,
                    ..select.clone()
                }));
                self.visit(&mut field)?;
                let present = |value| {
                    call(
                        operators::NOT_EQUALS,
                        vec![value, node(Node::Literal(LiteralValue::Null))],
                    )
                };
                let checks = call(
                    operators::LOGICAL_AND,
                    vec![present(*select.operand.clone()), tree.clone()],
                );
                *tree = call(operators::LOGICAL_AND, vec![checks, present(field)]);
            }
            Node::Select(select) => self.visit(&mut select.operand)?,
            Node::Call(call) => {
                self.look_up_in_list(call);
                if let Some(target) = &mut call.target {
                    self.visit(target)?;
                }
                for argument in &mut call.args {
                    self.visit(argument)?;
                }
                self.check_call(call)?;
                // Asking whether the reply's body has a key reads that field.
                if call.func_name == operators::IN
                    && let [key, map] = &call.args[..]
                    && let Node::Literal(LiteralValue::String(key)) = &key.expr
                    && dotted(map).as_deref() == Some("reply.body")
                {
                    self.paths.push(format!("reply.body.{}", key.inner()));
                }
            }
            Node::List(list) => {
                for item in &mut list.elements {
                    self.visit(item)?;
                }
            }
            Node::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.visit(&mut entry.key)?;
                        self.visit(&mut entry.value)?;
                    }
                }
            }
            Node::Comprehension(each) => {
                self.visit(&mut each.iter_range)?;
                self.locals
                    .push([each.iter_var.clone(), each.accu_var.clone()]);
                if self.locals.len() > MAX_NESTED_LOOPS {
                    return Err(self
                        .source
                        .problem("loops nest more than two deep")
                        .help("flatten the expression"));
                }
                self.is_pairwise |= self.locals.len() > 1;
                self.visit(&mut each.loop_step)?;
                meter_steps(each);
                self.locals.pop();
            }
            Node::Struct(_) => {
                return Err(self
                    .source
                    .problem("messages are not supported")
                    .help("use a map: `{'a': 1}`"));
            }
            Node::Ident(_) | Node::Literal(_) | Node::Unspecified => {}
        }
        if matches!(&tree.expr, Node::Call(called) if called.func_name == "timestamp") {
            *tree = call(IN_UTC, vec![tree.clone()]);
        }
        Ok(())
    }

    /// Turns `id in lists.name` into a call that takes the list's name.
    fn look_up_in_list(&mut self, called: &mut CallExpr) {
        let (operators::IN, [_, list]) = (called.func_name.as_str(), &mut called.args[..]) else {
            return;
        };
        index_to_select(list);
        let Some(path) = dotted(list).filter(|path| self.is_global(path)) else {
            return;
        };
        let ["lists", name] = path.split('.').collect::<Vec<_>>()[..] else {
            return;
        };
        *list = text_node(name);
        called.func_name = IN_LIST.into();
        if !self.paths.contains(&path) {
            self.paths.push(path);
        }
    }

    /// A literal or a variable. Either is known before any call comes.
    fn known_value(&self, tree: &IdedExpr) -> Option<Value> {
        match dotted(tree) {
            Some(path) if self.is_global(&path) => self.globals.var(path.strip_prefix("vars.")?),
            _ => constant(tree),
        }
    }

    /// Whether this name comes from the call, and is not a type or a loop's variable.
    fn is_global(&self, path: &str) -> bool {
        let root = path.split_once('.').map_or(path, |(root, _)| root);
        !TYPES.contains(&path) && !self.locals.iter().flatten().any(|local| local == root)
    }
}

/// Makes each step of a loop ask the budget first. The crate runs `map` and `filter` in linear time only while their
/// step has the form `condition ? result + [item] : result`, so that form is kept.
fn meter_steps(each: &mut ComprehensionExpr) {
    let may_go_on = node(Node::Ident(MAY_GO_ON.into()));
    let result = node(Node::Ident(each.accu_var.clone()));
    if let Node::Call(step) = &mut each.loop_step.expr
        && step.func_name == operators::CONDITIONAL
        && let Some(condition) = step.args.first_mut()
    {
        let skip = node(Node::Literal(LiteralValue::Boolean(false.into())));
        *condition = call(
            operators::CONDITIONAL,
            vec![may_go_on, condition.clone(), skip],
        );
    } else if matches!(each.loop_cond.expr, Node::Literal(_)) {
        each.loop_step = call(
            operators::CONDITIONAL,
            vec![may_go_on, each.loop_step.clone(), result],
        );
    } else {
        each.loop_cond = call(
            operators::LOGICAL_AND,
            vec![may_go_on, each.loop_cond.clone()],
        );
    }
}
