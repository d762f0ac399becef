//! From text to the tree, all but expressions.

use crate::ast::{
    Argument, Contraction, Definition, Expr, Generics, Item, ItemGroup, Name, Parameter, Schedule, Setting, Sizes,
    Statement,
};
use crate::expected::syntax_error;
use crate::expression::{expression, list, number};
use crate::rules::{Grammar, Pair, Rule, is, name, span};
use crate::{ErrorKind, Source, SourceError, Span, limits};
use pest::Parser;
use pest::iterators::Pairs;

/// The contractions of a file, or the first mistake. [`recover`](crate::recover) finds the others.
pub fn parse(source: &Source) -> Result<Vec<Contraction>, SourceError> {
    let parsed = limits::enforce_before_parsing(source).and_then(|()| contractions(&source.text, "the text"));
    parsed.map_err(|error| error.within(source))
}

/// Schedule items with nothing around them, as in `tile(m=64) for T { stages(2) }`.
pub fn parse_schedules(source: &Source) -> Result<Vec<ItemGroup>, SourceError> {
    let parsed = limits::enforce_before_parsing(source).and_then(|()| pairs(Rule::schedules, &source.text, "the text"));
    Ok(groups(None, parsed.map_err(|error| error.within(source))?))
}

/// The contractions of a `text` that is within the limits, and that an error calls `whole`.
pub(crate) fn contractions(text: &str, whole: &str) -> Result<Vec<Contraction>, SourceError> {
    pairs(Rule::file, text, whole)?.filter(is(Rule::contraction)).map(contraction).collect()
}

/// Refuses a `text` that is not a part of a contraction's body.
pub(crate) fn statements(text: &str) -> Result<(), SourceError> {
    pairs(Rule::statements, text, "the statement")?.try_for_each(|part| match part.as_rule() {
        Rule::intermediate | Rule::assignment => statement(part).map(drop),
        Rule::sizes => sizes(part).map(drop),
        _ => Ok(()),
    })
}

fn pairs<'a>(rule: Rule, text: &'a str, whole: &str) -> Result<Pairs<'a, Rule>, SourceError> {
    Grammar::parse(rule, text).map_err(|error| syntax_error(&error, text, whole))
}

fn children<'a>(pair: &Pair<'a>, rule: Rule) -> impl Iterator<Item = Pair<'a>> + use<'a> {
    pair.clone().into_inner().filter(is(rule))
}

fn optional<'a>(pair: &Pair<'a>, rule: Rule) -> Option<Pair<'a>> {
    children(pair, rule).next()
}

fn child<'a>(pair: &Pair<'a>, rule: Rule) -> Pair<'a> {
    optional(pair, rule).expect("the grammar requires this part")
}

fn subscripts(pair: &Pair) -> Result<Option<Vec<Expr>>, SourceError> {
    optional(pair, Rule::subscripts).map(|subscripts| list(subscripts, 0)).transpose()
}

fn contraction(pair: Pair) -> Result<Contraction, SourceError> {
    let parameters = |list: &Pair| children(list, Rule::parameter).map(parameter).collect::<Result<_, _>>();
    let is_statement = |part: &Pair| matches!(part.as_rule(), Rule::intermediate | Rule::assignment);
    Ok(Contraction {
        name: name(child(&pair, Rule::name)),
        generics: generics(&pair)?,
        inputs: parameters(&pair)?,
        results: parameters(&child(&pair, Rule::results))?,
        definitions: children(&pair, Rule::definition).map(definition).collect::<Result<_, _>>()?,
        statements: pair.clone().into_inner().filter(is_statement).map(statement).collect::<Result<_, _>>()?,
        settings: children(&pair, Rule::setting).map(setting).collect(),
        sizes: children(&pair, Rule::sizes).map(sizes).collect::<Result<_, _>>()?,
        schedules: children(&pair, Rule::schedule).map(schedule).collect(),
        span: span(&pair),
    })
}

fn generics(contraction: &Pair) -> Result<Generics, SourceError> {
    let Some(pair) = optional(contraction, Rule::generics) else {
        let end = span(&child(contraction, Rule::name)).end;
        return Ok(Generics { span: Span { start: end, end }, ..Generics::default() });
    };
    let mut generics = Generics { span: span(&pair), ..Generics::default() };
    for generic in children(&pair, Rule::generic) {
        let Some(axes) = optional(&generic, Rule::number) else {
            generics.types.push((name(child(&generic, Rule::name)), optional(&generic, Rule::type_name).map(name)));
            continue;
        };
        if let Some(first) = generics.axes.replace(Expr { kind: number(&axes)?, span: span(&generic) }) {
            let error = SourceError::new(ErrorKind::Name, "`...` is given twice");
            return Err(error.at(span(&generic), "again here").at(first.span, "first here"));
        }
    }
    Ok(generics)
}

fn parameter(pair: Pair) -> Result<Parameter, SourceError> {
    Ok(Parameter {
        name: name(child(&pair, Rule::name)),
        element: name(child(&pair, Rule::type_name)),
        shape: subscripts(&pair)?,
        order: optional(&pair, Rule::order).map(name),
        default: optional(&pair, Rule::default).map(|it| expression(child(&it, Rule::expression), 0)).transpose()?,
        span: span(&pair),
    })
}

fn definition(pair: Pair) -> Result<Definition, SourceError> {
    Ok(Definition { name: name(child(&pair, Rule::name)), value: expression(child(&pair, Rule::expression), 0)? })
}

fn statement(pair: Pair) -> Result<Statement, SourceError> {
    let tuple = optional(&pair, Rule::tuple);
    let mut names = children(tuple.as_ref().unwrap_or(&pair), Rule::name).map(name);
    let tensor = names.next().expect("the grammar requires a name");
    let left = optional(&pair, Rule::subscripts).map_or(tensor.span, |subscripts| tensor.span.to(span(&subscripts)));
    Ok(Statement {
        is_let: pair.as_rule() == Rule::intermediate,
        left: tuple.as_ref().map_or(left, span),
        name: tensor,
        others: names.collect(),
        element: optional(&pair, Rule::type_name).map(name),
        indices: subscripts(&pair)?.unwrap_or_default(),
        value: expression(child(&pair, Rule::expression), 0)?,
        span: span(&pair),
    })
}

fn setting(pair: Pair) -> Setting {
    Setting { name: name(child(&pair, Rule::setting_word)), values: children(&pair, Rule::name).map(name).collect() }
}

fn sizes(pair: Pair) -> Result<Sizes, SourceError> {
    let strides = |pair: Pair| Ok((name(child(&pair, Rule::name)), list(child(&pair, Rule::subscripts), 0)?));
    let fill = |pair: Pair| definition(child(&pair, Rule::definition));
    Ok(Sizes {
        values: children(&pair, Rule::definition).map(definition).collect::<Result<_, _>>()?,
        strides: children(&pair, Rule::strides).map(strides).collect::<Result<_, _>>()?,
        fills: children(&pair, Rule::fill).map(fill).collect::<Result<_, _>>()?,
        span: span(&pair),
    })
}

fn schedule(pair: Pair) -> Schedule {
    Schedule {
        target: name(child(&pair, Rule::target)),
        span: span(&pair),
        groups: groups(optional(&pair, Rule::name).map(name), pair.into_inner()),
    }
}

fn groups(statement: Option<Name>, entries: Pairs<Rule>) -> Vec<ItemGroup> {
    let own = ItemGroup { statement, items: entries.clone().filter(is(Rule::item)).map(item).collect() };
    let inner = entries.filter(is(Rule::group)).map(|group| ItemGroup {
        statement: Some(name(child(&group, Rule::name))),
        items: children(&group, Rule::item).map(item).collect(),
    });
    let says_something = own.statement.is_some() || !own.items.is_empty();
    says_something.then_some(own).into_iter().chain(inner).collect()
}

fn item(pair: Pair) -> Item {
    let argument = |pair: Pair| {
        let mut words: Vec<Name> = children(&pair, Rule::word).map(name).collect();
        Argument { value: words.pop().expect("the grammar requires a word"), key: words.pop() }
    };
    Item {
        name: name(child(&pair, Rule::name)),
        arguments: children(&pair, Rule::argument).map(argument).collect(),
        span: span(&pair),
    }
}
