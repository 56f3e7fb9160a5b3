//! The functions that [`compile`](super::compile) puts into a rule, and the ways in which one fails.

use std::any::Any;
use std::fmt;

use cel::common::types::{CelBool, CelMap, CelMapKey, CelString, ERROR_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{ExecutionError, FunctionContext, IdedExpr, Value};
use regex::Regex;

use super::arguments::folded;
use crate::config::HostPattern;

pub(super) type Function =
    Box<dyn for<'c, 'v> Fn(&mut FunctionContext<'c, 'v>) -> Evaluated<'c, 'v> + Send + Sync>;

type Evaluated<'c, 'v> = Result<CowVal<'c, 'v>, ExecutionError>;

/// Reads a variable.
pub(super) fn variable(name: &'static str) -> Function {
    Box::new(move |call| {
        let value = call.ptx.get_variable(name).ok_or_else(absent)?;
        match value.downcast_ref::<Fault>() {
            Some(fault) => Err((*fault).into()),
            None => Ok(value),
        }
    })
}

/// `has()` of a variable.
pub(super) fn has_variable(name: &'static str) -> Function {
    Box::new(move |call| answer(call.ptx.get_variable(name).is_some()))
}

/// `has()` of a key, which is false too if a key on the way to it is missing.
pub(super) fn has_key(test: IdedExpr) -> Function {
    Box::new(
        move |call| match truth(Value::resolve_val(&test, call.ptx)) {
            Err(error) if is_missing_key(&error) => answer(false),
            result => answer(result?),
        },
    )
}

/// Evaluates `condition`, or gives `if_absent` if that is about something that the case lacks.
pub(super) fn or_if_absent(condition: IdedExpr, if_absent: bool) -> Function {
    Box::new(
        move |call| match truth(Value::resolve_val(&condition, call.ptx)) {
            Err(error) if is_absent(&error) => answer(if_absent),
            result => answer(result?),
        },
    )
}

/// Takes a condition's values with what is absent taken each way. It is absent if they differ.
pub(super) fn agreed() -> Function {
    Box::new(|call| {
        let (one, other) = (argument(call)?, argument(call)?);
        if one == other { Ok(one) } else { Err(absent()) }
    })
}

/// Evaluates what `map` makes of an item. One item that lacks a key must not hide all the others.
pub(super) fn required(item: IdedExpr) -> Function {
    Box::new(move |call| match Value::resolve_val(&item, call.ptx) {
        Err(error) if is_missing_key(&error) => Err(Fault::Unmappable.into()),
        result => Ok(CowVal::Owned(result?.into_owned())),
    })
}

/// Takes a map and a key, and passes on the map, unless it has that key in another case.
pub(super) fn spelt() -> Function {
    Box::new(|call| {
        let (key, value) = (argument(call)?, argument(call)?);
        let Some(key) = key.downcast_ref::<CelString<'_>>().map(CelString::inner) else {
            return Ok(value);
        };
        let is_alike = |other: &CelMapKey<'_>| match other {
            CelMapKey::String(other) => other.inner() != key && folded(other).eq(folded(key)),
            _ => false,
        };
        match value.downcast_ref::<CelMap<'_>>() {
            Some(map) if map.keys().any(is_alike) => Err(Fault::OtherCase.into()),
            _ => Ok(value),
        }
    })
}

/// `matches`, with its pattern compiled once.
pub(super) fn matches(pattern: Regex) -> Function {
    Box::new(move |call| {
        let text = argument(call)?;
        let text = text.downcast_ref::<CelString<'_>>();
        answer(pattern.is_match(text.ok_or(Fault::WrongType)?))
    })
}

/// `containsIP`, with its network read once.
pub(super) fn contains_ip(network: HostPattern) -> Function {
    Box::new(move |call| {
        let text = argument(call)?;
        let text = text.downcast_ref::<CelString<'_>>();
        let address = text.and_then(|text| text.inner().parse().ok());
        answer(network.has_address(address.ok_or(Fault::WrongType)?))
    })
}

pub(super) fn truth(result: Evaluated<'_, '_>) -> Result<bool, ExecutionError> {
    let value = result?;
    let value = value.downcast_ref::<CelBool>().ok_or(Fault::NotBool)?;
    Ok(*value.inner())
}

fn argument<'c, 'v>(call: &mut FunctionContext<'c, 'v>) -> Evaluated<'c, 'v> {
    let argument = call.args.pop();
    argument.ok_or(ExecutionError::MissingArgumentOrTarget)
}

fn answer<'c, 'v>(value: bool) -> Evaluated<'c, 'v> {
    Ok(CowVal::owned(CelBool::from(value)))
}

fn absent() -> ExecutionError {
    ExecutionError::undeclared_reference(ABSENT)
}

fn is_absent(error: &ExecutionError) -> bool {
    is_missing_key(error)
        || matches!(error, ExecutionError::UndeclaredReference(name) if **name == ABSENT)
}

fn is_missing_key(error: &ExecutionError) -> bool {
    matches!(
        error,
        ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_)
    )
}

/// Why a rule cannot be evaluated. A variable that cannot be read has one as its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    WrongType,
    NotBool,
    Arithmetic,
    NotJson,
    RepeatedKey,
    OtherCase,
    Unmappable,
    DotSegment,
    TooLarge,
    Panic,
}

impl Fault {
    fn as_str(self) -> &'static str {
        match self {
            Self::WrongType => "a value has the wrong type or form",
            Self::NotBool => "a condition is neither true nor false",
            Self::Arithmetic => "a number overflows, or is divided by zero",
            Self::NotJson => "the arguments are not JSON, or are nested too deeply",
            Self::RepeatedKey => "the arguments repeat a key",
            Self::OtherCase => "the arguments spell one of its keys in another case",
            Self::Unmappable => "an item lacks a key that `map` reads",
            Self::DotSegment => "the path has a `.` or `..` segment",
            Self::TooLarge => "a value is too large",
            Self::Panic => "the interpreter failed",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl From<Fault> for ExecutionError {
    fn from(fault: Fault) -> Self {
        Self::function_error(FAULT, fault)
    }
}

impl From<&ExecutionError> for Fault {
    fn from(error: &ExecutionError) -> Self {
        use ExecutionError::{DivisionByZero, FunctionError, Overflow, RemainderByZero};
        match error {
            FunctionError { function, message } if function == FAULT => {
                let known = RAISED.into_iter().find(|fault| fault.as_str() == message);
                known.unwrap_or(Self::WrongType)
            }
            DivisionByZero(_) | RemainderByZero(_) | Overflow(..) => Self::Arithmetic,
            _ => Self::WrongType,
        }
    }
}

impl Val for Fault {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: Type = ERROR_TYPE;
        &TYPE
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(*self)
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Fault {}

/// The faults that pass through the interpreter, which carries them as text.
const RAISED: [Fault; 7] = [
    Fault::NotBool,
    Fault::NotJson,
    Fault::RepeatedKey,
    Fault::OtherCase,
    Fault::Unmappable,
    Fault::DotSegment,
    Fault::TooLarge,
];

/// No rule can write a name that begins with `@`.
const ABSENT: &str = "@absent";
const FAULT: &str = "@fault";
