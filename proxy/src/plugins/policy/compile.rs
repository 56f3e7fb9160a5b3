//! Checks a rule's condition, and rewrites it for the interpreter.
//!
//! To CEL, something absent is an error like any other, and `a || b` keeps only one of two errors.
//! So that absence can never hide a fault, it is gone before any logic sees it: each comparison
//! that lacks something takes the value that counts against a match, which is false, or true under
//! a `!`. Whatever error is left is a fault.

use std::sync::{Arc, LazyLock};

use cel::common::ast::operators::{
    ADD, CONDITIONAL, IN, INDEX, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR,
};
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, SelectExpr};
use cel::{Context, Env, IdedExpr};

use super::functions::{self, Function};
use super::lint;
use super::tree::{call, dotted, is_literal, is_logic, node, operation, spread, string};
use super::variables::{ARGUMENTS, Topic, Variable};
use crate::error::Error;

/// A condition that is ready to evaluate.
pub(super) struct Program {
    pub(super) condition: IdedExpr,
    /// Those that the rewriting has put in.
    pub(super) functions: Context<'static, 'static>,
    /// Of the variables that it reads.
    pub(super) topics: Vec<Topic>,
    /// Inside how many loops over the arguments it reads more of them than the current item.
    pub(super) rereads: u32,
}

pub(super) fn compile(source: &str) -> Result<Program, Error> {
    let parsed = LANGUAGE
        .compile(source)
        .map_err(|errors| lint::syntax(&errors))?;
    let mut compiler = Compiler {
        program: Program {
            condition: IdedExpr::default(),
            functions: Context::with_env(LANGUAGE.clone()),
            topics: Vec::new(),
            rereads: 0,
        },
        loops: Vec::new(),
        functions: 0,
        depth: 0,
    };
    compiler.program.condition = compiler.condition(parsed.expression(), false)?;
    Ok(compiler.program)
}

struct Compiler {
    program: Program,
    /// Those around the current expression, the outermost first.
    loops: Vec<Loop>,
    functions: usize,
    depth: usize,
}

struct Loop {
    item: String,
    /// Traffic decides how many items there are.
    is_long: bool,
    /// Traffic decides how large an item is.
    is_wide: bool,
}

type Compiled = Result<IdedExpr, Error>;

impl Compiler {
    /// Rewrites a condition so that it is never absent, but `if_absent` where that would decide it.
    fn condition(&mut self, node: &IdedExpr, if_absent: bool) -> Compiled {
        if let Some(halves) = spread(node) {
            return self.condition(&halves, if_absent);
        }
        self.deeper(|this| {
            let whole = match (&node.expr, operation(node)) {
                (_, Some((LOGICAL_NOT, [operand]))) => {
                    return Ok(call(LOGICAL_NOT, [this.condition(operand, !if_absent)?]));
                }
                (_, Some((operator @ (LOGICAL_AND | LOGICAL_OR), [left, right]))) => {
                    let left = this.condition(left, if_absent)?;
                    return Ok(call(operator, [left, this.condition(right, if_absent)?]));
                }
                (_, Some((CONDITIONAL, [test, then, otherwise]))) => {
                    let (test, then) = (this.value(test)?, this.condition(then, if_absent)?);
                    call(
                        CONDITIONAL,
                        [test, then, this.condition(otherwise, if_absent)?],
                    )
                }
                (Expr::Comprehension(each), _) if is_logic(node) => this.each(each, if_absent)?,
                _ => this.value(node)?,
            };
            this.apply(functions::or_if_absent(whole, if_absent), [])
        })
    }

    /// Rewrites an expression that is absent if it needs something that is.
    fn value(&mut self, node: &IdedExpr) -> Compiled {
        self.deeper(|this| {
            if is_logic(node) || spread(node).is_some() {
                let bounds = [this.condition(node, false)?, this.condition(node, true)?];
                return this.apply(functions::agreed(), bounds);
            }
            if let Some(variable) = this.variable(node)? {
                return this.apply(functions::variable(variable.name), []);
            }
            let mut copy = node.clone();
            match &mut copy.expr {
                Expr::Literal(_) => {}
                Expr::Ident(name) => this.read_item(name),
                Expr::Select(select) => return this.select(select),
                Expr::Call(function) => return this.call(function),
                Expr::Comprehension(each) => return this.each(each, false),
                Expr::List(list) => {
                    for element in &mut list.elements {
                        *element = this.value(element)?;
                    }
                }
                Expr::Map(map) => {
                    for entry in &mut map.entries {
                        let EntryExpr::MapEntry(entry) = &mut entry.expr else {
                            return Err(lint::message());
                        };
                        entry.key = this.value(&entry.key)?;
                        entry.value = this.value(&entry.value)?;
                    }
                }
                Expr::Struct(_) | Expr::Unspecified => return Err(lint::message()),
            }
            Ok(copy)
        })
    }

    fn select(&mut self, select: &SelectExpr) -> Compiled {
        let SelectExpr {
            operand,
            field,
            test,
        } = select;
        let selecting = |operand, test| {
            node(Expr::Select(SelectExpr {
                operand: Box::new(operand),
                field: field.clone(),
                test,
            }))
        };
        if *test && let Some(variable) = self.variable(&selecting(*operand.clone(), false))? {
            return self.apply(functions::has_variable(variable.name), []);
        }
        let selected = selecting(self.container(operand, string(field))?, *test);
        match test {
            true => self.apply(functions::has_key(selected), []),
            false => Ok(selected),
        }
    }

    fn call(&mut self, function: &CallExpr) -> Compiled {
        let name = function.func_name.as_str();
        let receiver = function.target.as_deref().and_then(operation);
        if let ("containsIP", Some(("cidr", [network])), [address]) =
            (name, receiver, &function.args[..])
        {
            let network = lint::network(lint::text(network), self.variable(address)?)?;
            let address = self.value(address)?;
            return self.apply(functions::contains_ip(network), [address]);
        }
        lint::function(function)?;
        let operands = function.target.as_deref().into_iter().chain(&function.args);
        if let [left, right] = operands.collect::<Vec<_>>()[..] {
            for (one, other) in [(left, right), (right, left)] {
                if let Some(variable) = self.variable(one)? {
                    lint::comparison(variable, name, other)?;
                }
            }
            match name {
                "matches" => {
                    let (text, pattern) = (self.value(left)?, lint::pattern(lint::text(right))?);
                    return self.apply(functions::matches(pattern), [text]);
                }
                INDEX => {
                    let key = self.deeper(|this| this.value(right))?;
                    return Ok(call(INDEX, [self.container(left, key.clone())?, key]));
                }
                IN => {
                    let key = self.deeper(|this| this.value(left))?;
                    return Ok(call(IN, [key.clone(), self.container(right, key)?]));
                }
                _ => {}
            }
        }
        let mut function = function.clone();
        let target = function.target.as_deref_mut();
        for operand in target.into_iter().chain(&mut function.args) {
            *operand = self.value(operand)?;
        }
        Ok(node(Expr::Call(function)))
    }

    /// Rewrites what `key`, which is rewritten already, is looked up in.
    fn container(&mut self, container: &IdedExpr, key: IdedExpr) -> Compiled {
        if let Expr::List(_) | Expr::Map(_) = container.expr {
            return self.value(container);
        }
        let container = self.deeper(|this| this.value(container))?;
        self.apply(functions::spelt(), [container, key])
    }

    /// Rewrites the loop that a macro has expanded to.
    fn each(&mut self, each: &ComprehensionExpr, if_absent: bool) -> Compiled {
        let iter_range = self.value(&each.iter_range)?;
        let written = match &each.iter_range.expr {
            Expr::List(list) => Some(&list.elements),
            _ => None,
        };
        self.loops.push(Loop {
            item: each.iter_var.clone(),
            is_long: written.is_none(),
            is_wide: !written.is_some_and(|items| items.iter().all(is_literal)),
        });
        let loop_step = self.deeper(|this| this.step(&each.loop_step, if_absent))?;
        self.loops.pop();
        Ok(node(Expr::Comprehension(Box::new(ComprehensionExpr {
            iter_range,
            loop_step,
            ..each.clone()
        }))))
    }

    /// Rewrites the rule's own part of a loop's step. The interpreter goes by the shape of the rest.
    fn step(&mut self, step: &IdedExpr, if_absent: bool) -> Compiled {
        Ok(match operation(step) {
            // `exists` and `all`.
            Some((operator @ (LOGICAL_OR | LOGICAL_AND), [so_far, test])) => {
                call(operator, [so_far.clone(), self.condition(test, if_absent)?])
            }
            // `filter` and `exists_one`.
            Some((CONDITIONAL, [test, add, so_far])) => {
                let (test, add) = (self.condition(test, false)?, self.step(add, if_absent)?);
                call(CONDITIONAL, [test, add, so_far.clone()])
            }
            Some((ADD, [so_far, added])) => {
                let mut added = added.clone();
                if let Expr::List(list) = &mut added.expr {
                    for item in &mut list.elements {
                        let required = functions::required(self.value(item)?);
                        *item = self.apply(required, [])?;
                    }
                }
                call(ADD, [so_far.clone(), added])
            }
            _ => return Err(Error::usage("this kind of loop is not supported")),
        })
    }

    /// The variable that an expression names, unless it is no name or is one inside the arguments.
    fn variable(&mut self, node: &IdedExpr) -> Result<Option<&'static Variable>, Error> {
        let is_item = |path: &String| {
            let root = path.split('.').next();
            self.loops.iter().any(|each| Some(&*each.item) == root)
        };
        let Some(path) = dotted(node).filter(|path| !is_item(path)) else {
            return Ok(None);
        };
        let variable = lint::variable(&path)?;
        self.program
            .topics
            .extend(variable.map(|variable| variable.topic));
        if path == ARGUMENTS {
            self.reread(0);
        }
        Ok(variable)
    }

    fn read_item(&mut self, name: &str) {
        let position = self.loops.iter().rposition(|each| each.item == name);
        if let Some(position) = position.filter(|&position| self.loops[position].is_wide) {
            self.reread(position + 1);
        }
    }

    /// Notes that traffic is read once for each turn of the loops from this position inward.
    fn reread(&mut self, position: usize) {
        let long = self.loops[position..].iter().filter(|each| each.is_long);
        self.program.rereads = self.program.rereads.max(long.count() as u32);
    }

    fn apply<const N: usize>(&mut self, function: Function, arguments: [IdedExpr; N]) -> Compiled {
        self.functions += 1;
        let name = format!("@{}", self.functions);
        let added = self.program.functions.add_function(&name, function);
        added.map_err(|error| Error::new(error.to_string()))?;
        Ok(call(&name, arguments))
    }

    fn deeper(&mut self, rewrite: impl FnOnce(&mut Self) -> Compiled) -> Compiled {
        if self.depth == MAX_DEPTH {
            return Err(Error::usage("it is nested too deeply").help("split it into several rules"));
        }
        self.depth += 1;
        let rewritten = rewrite(self);
        self.depth -= 1;
        rewritten
    }
}

static LANGUAGE: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut language = Env::stdlib().with_optional_support(false);
    let strings = language.add_extension(cel::extensions::strings);
    strings.expect("the standard library has none of these functions");
    Arc::new(language)
});

/// The interpreter recurses, on the stack of a thread that carries traffic. Unoptimised, it takes
/// up to 60 KiB for each of these levels.
const MAX_DEPTH: usize = 24;
