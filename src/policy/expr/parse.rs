//! Parses an expression and lists what it reads. The CEL crate has no checker, so this is where slips are caught.

use std::collections::BTreeMap;

use cel::{
    Context, IdedExpr,
    common::ast::{
        CallExpr, ComprehensionExpr, EntryExpr, Expr as Node, LiteralValue, SelectExpr, operators,
    },
};
use parking_lot::Mutex;

use super::{ENV, Expr, budget::MAY_GO_ON, scope};
use crate::{
    domain::{
        time::{millis, parse_duration},
        wire::Value,
    },
    policy::yaml::{At, Problem, suggest},
};

const MAX_BYTES: usize = 2048;
const MAX_DEPTH: u16 = 32;
/// A third loop over lists of any real length would only run into the budget.
const MAX_NESTED_LOOPS: usize = 2;

/// CEL's parser is slow, and a reload brings few new expressions.
static TREES: Mutex<BTreeMap<String, IdedExpr>> = Mutex::new(BTreeMap::new());
const MAX_TREES: usize = 2048;

const FUNCTIONS: &str = "minor sum size contains startsWith endsWith matches int uint double string bool type dyn duration \
    timestamp getFullYear getMonth getDate getDayOfMonth getDayOfWeek getDayOfYear getHours getMinutes getSeconds \
    getMilliseconds charAt indexOf lastIndexOf lowerAscii upperAscii replace split substring trim join";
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
    pub fn parse(source: &At<String>) -> Result<Self, Problem> {
        if source.len() > MAX_BYTES {
            return Err(source
                .problem("this expression is too long")
                .help("move parts of it into the tool's `values`"));
        }
        let mut tree = tree_of(source)?;
        let mut walk = Walk {
            source,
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
    /// Each enclosing loop's own names.
    locals: Vec<[String; 2]>,
    paths: Vec<String>,
    comparisons: Vec<(String, Value)>,
    compared_names: Vec<(String, String)>,
    is_pairwise: bool,
}

impl Walk<'_> {
    fn visit(&mut self, tree: &mut IdedExpr) -> Result<(), Problem> {
        index_to_select(tree);
        if let Some(path) = dotted(tree) {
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
        Ok(())
    }

    /// Whether this name comes from the call, and is not a type or a loop's variable.
    fn is_global(&self, path: &str) -> bool {
        let root = path.split_once('.').map_or(path, |(root, _)| root);
        !TYPES.contains(&path) && !self.locals.iter().flatten().any(|local| local == root)
    }

    fn check_call(&mut self, called: &mut CallExpr) -> Result<(), Problem> {
        let name = called.func_name.as_str();
        if name.starts_with(char::is_alphabetic) && !FUNCTIONS.split(' ').any(|known| known == name)
        {
            let problem = self
                .source
                .place
                .word(name)
                .problem(format!("unknown function `{name}`"));
            return Err(problem.help(suggest(name, FUNCTIONS.split(' '))));
        }
        let is_amount = |side: &IdedExpr| {
            dotted(side).is_some_and(|path| path == "amount" && self.is_global(&path))
        };
        if called.args.iter().any(is_amount)
            && called
                .args
                .iter()
                .any(|side| matches!(constant(side), Some(Value::Number(_))))
        {
            let problem = self
                .source
                .place
                .word("amount")
                .problem("`amount` is not a number".to_owned());
            return Err(problem
                .help("use `up_to` or `over`, or compare `amount.minor` and `amount.currency`"));
        }
        match (name, &mut called.args[..]) {
            (operators::EQUALS | operators::NOT_EQUALS | operators::IN, [left, right]) => {
                self.note_comparison(name, left, right);
                self.note_comparison(name, right, left);
                if name != operators::IN
                    && let Some(one) = dotted(left).filter(|path| self.is_global(path))
                    && let Some(other) = dotted(right).filter(|path| self.is_global(path))
                {
                    self.compared_names.push((one, other));
                }
            }
            ("duration" | "timestamp", [argument]) => self.check_time(name, argument)?,
            _ => {}
        }
        Ok(())
    }

    /// Records the constants in `other`, if `side` is a name that is compared with them.
    fn note_comparison(&mut self, operator: &str, side: &IdedExpr, other: &IdedExpr) {
        let Some(path) = dotted(side).filter(|path| self.is_global(path)) else {
            return;
        };
        let candidates = match (operator, &other.expr) {
            (operators::IN, Node::List(list)) => &list.elements[..],
            (operators::IN, _) => return,
            _ => std::slice::from_ref(other),
        };
        for value in candidates.iter().filter_map(constant) {
            self.comparisons.push((path.clone(), value));
        }
    }

    /// Checks a constant argument of `duration` or `timestamp` now, so that it cannot fail during a call.
    fn check_time(&self, function: &str, argument: &mut IdedExpr) -> Result<(), Problem> {
        let Some(Value::Text(text)) = constant(argument) else {
            return Ok(());
        };
        // CEL has no days, but the rest of the file does.
        if function == "duration"
            && let Ok(duration) = parse_duration(&text)
        {
            let in_milliseconds = format!("{}ms", millis(duration));
            argument.expr = Node::Literal(LiteralValue::String(in_milliseconds.into()));
        }
        let trial = call(function, vec![argument.clone()]);
        if Context::with_env(ENV.clone()).resolve(&trial).is_err() {
            let place = self.source.place.word(&text);
            let problem = place.problem(format!("`{text}` is not a {function}"));
            return Err(
                problem.help("write `duration('30d')` or `timestamp('2026-01-31T00:00:00Z')`")
            );
        }
        Ok(())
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

/// Turns `a['b']` into `a.b`, so that both are checked and looked up alike.
fn index_to_select(tree: &mut IdedExpr) {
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
fn dotted(tree: &IdedExpr) -> Option<String> {
    match &tree.expr {
        Node::Ident(name) => Some(name.clone()),
        Node::Select(select) if !select.test => {
            Some(format!("{}.{}", dotted(&select.operand)?, select.field))
        }
        _ => None,
    }
}

fn constant(tree: &IdedExpr) -> Option<Value> {
    let Node::Literal(literal) = &tree.expr else {
        return None;
    };
    scope::from_cel(&cel::Value::try_from(literal.to_val().as_ref()).ok()?).ok()
}

fn node(expr: Node) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Node::Call(CallExpr {
        func_name: function.into(),
        target: None,
        args,
    }))
}
