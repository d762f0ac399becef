//! What a contraction declares, in the words that an editor shows.

use crate::program::NamedProblem;
use crate::program::check::functions;
use crate::program::check::scope::Scope;
use crate::units;
use einsmith_grammar::ast::{self, Expr, ExprKind, Name};
use einsmith_grammar::{Gap, Span, tokens};
use itertools::Itertools;
use std::collections::{HashMap, HashSet};

/// A name that a text declares.
#[derive(Clone, Debug)]
pub struct Symbol {
    /// The name, and where it is declared.
    pub name: Name,
    /// What it stands for.
    pub kind: SymbolKind,
    /// Where it may be used.
    pub scope: Span,
    /// Its declaration as source, with what is inferred filled in.
    pub declaration: String,
    /// What else is known of it, in sentences.
    pub description: String,
}

/// What a name stands for. Where several kinds have one name and nothing tells them apart, the earlier is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum SymbolKind {
    Index,
    Scalar,
    Extent,
    Tensor,
    TypeParameter,
    Contraction,
}

/// What checking has found out.
#[derive(Default)]
pub struct Findings {
    /// The instance that was checked, as source spells it.
    instance: String,
    /// By name: the type and the extents, and the same with the values of the first `sizes` block.
    tensors: HashMap<String, (String, Option<String>)>,
    /// The value of each extent in that block.
    values: HashMap<String, i64>,
    /// The extent of the index that is bound at each place.
    indices: HashMap<Span, String>,
}

impl Findings {
    /// Those of `scope` once every statement is in it. The types of the `guessed` tensors are not known.
    pub fn of(scope: &Scope, instance: String, sizes: Option<&NamedProblem>, guessed: &HashSet<String>) -> Findings {
        let (signature, mut tensors) = (&scope.signature, HashMap::new());
        let (problem, name) =
            (sizes.and_then(|it| it.problem(signature).ok()), |it: &usize| &signature.extents[*it].name);
        for (own, declared) in &scope.frame.tensors {
            let element = Some(declared.tensor.element).filter(|_| !guessed.contains(own));
            let sized = problem.as_ref().map(|problem| {
                let shape = declared.extents.iter().map(|&extent| problem.extents[extent]);
                let elements: f64 = shape.clone().map(|extent| extent as f64).product();
                let bytes = element.map(|it| format!(", or {}", units::bytes(elements * f64::from(it.bits()) / 8.0)));
                format!("[{}]{}", shape.format(", "), bytes.unwrap_or_default())
            });
            let element = element.map_or("?".to_owned(), |element| element.to_string());
            tensors
                .insert(own.clone(), (format!("{element}[{}]", declared.extents.iter().map(name).format(", ")), sized));
        }
        let values = problem.iter().flat_map(|problem| signature.extents.iter().zip(&problem.extents));
        Findings {
            instance,
            tensors,
            values: values.map(|(extent, &value)| (extent.name.clone(), value)).collect(),
            indices: scope.bindings.iter().map(|(place, extent)| (*place, name(extent).clone())).collect(),
        }
    }

    fn shape(&self, tensor: &Name) -> String {
        let sized = self.tensors.get(&tensor.text).and_then(|(_, sized)| sized.as_ref());
        sized.map(|sized| format!(" In the first `sizes` block it is {sized}.")).unwrap_or_default()
    }

    fn value(&self, extent: &str) -> String {
        self.values.get(extent).map(|value| format!(" In the first `sizes` block it is {value}.")).unwrap_or_default()
    }
}

/// The symbols of `written`, a contraction of `text` whose names are in use as far as `end`.
pub fn of(text: &str, written: &ast::Contraction, end: usize, gaps: &[&Gap], findings: &Findings) -> Vec<Symbol> {
    let (whole, mut symbols) = (Span { start: written.span.start, end }, Vec::new());
    let mut add = |name: &Name, kind, scope, declaration: String, description: String| {
        symbols.push(Symbol { name: name.clone(), kind, scope, declaration, description });
    };
    let brace = tokens(written.span.of(text)).find(|token| token.text == "{").map_or(0, |brace| brace.span.start);
    let heading = written.span.of(text)[..brace].trim_end().to_owned();
    let everywhere = Span { start: 0, end: text.len() };
    add(&written.name, SymbolKind::Contraction, everywhere, heading, comment_before(text, written.span.start));
    for (name, _) in &written.generics.types {
        let description = format!("A type parameter. Types are shown for `{}`.", findings.instance);
        add(name, SymbolKind::TypeParameter, whole, name.text.clone(), description);
    }
    for (position, parameter) in written.parameters().enumerate() {
        let (kind, role) = match (position < written.inputs.len(), &parameter.shape) {
            (true, None) => (SymbolKind::Scalar, "A scalar input."),
            (true, Some(_)) => (SymbolKind::Tensor, "An input."),
            (false, _) => (SymbolKind::Tensor, "A result."),
        };
        let description = format!("{role}{}", findings.shape(&parameter.name));
        add(&parameter.name, kind, whole, parameter.span.of(text).to_owned(), description);
    }
    let axes = written.parameters().flat_map(|parameter| {
        let names = parameter.shape.iter().flatten().enumerate().filter(|(_, axis)| !axis.is_ellipsis());
        names.filter_map(move |(axis, name)| Some((name.as_name()?, (axis, &parameter.name.text))))
    });
    let uses = axes.clone().map(|(name, place)| (&name.text, place)).into_group_map();
    let defined = written.definitions.iter().map(|it| (&it.name, it.name.span.to(it.value.span)));
    for (name, span) in defined.chain(axes.map(|(name, _)| (name, name.span))).unique_by(|(name, _)| &name.text) {
        let tensors = uses.get(&name.text).into_iter().flatten().map(|(_, tensor)| format!("`{tensor}`"));
        let of = Some(tensors.dedup().take(8).join(", ")).filter(|list| !list.is_empty()).map(|it| format!(" of {it}"));
        let description = format!("An extent{}.{}", of.unwrap_or_default(), findings.value(&name.text));
        add(name, SymbolKind::Extent, whole, span.of(text).to_owned(), description);
    }
    let parameters: HashSet<&String> = written.parameters().map(|parameter| &parameter.name.text).collect();
    let defined = written.statements.iter().flat_map(ast::Statement::names);
    for name in defined.chain(gaps.iter().flat_map(|gap| &gap.names)).filter(|it| !parameters.contains(&it.text)) {
        let typed = findings.tensors.get(&name.text).map(|(typed, _)| format!(": {typed}")).unwrap_or_default();
        let generic = Some(&findings.instance).filter(|it| !it.is_empty()).map(|it| format!(", shown for `{it}`"));
        let description = format!("An intermediate tensor{}.{}", generic.unwrap_or_default(), findings.shape(name));
        let scope = Span { start: name.span.start, end };
        add(name, SymbolKind::Tensor, scope, format!("let {}{typed}", name.text), description);
    }
    for statement in &written.statements {
        let left = statement.indices.iter().filter_map(Expr::as_name).map(|index| (index, None, statement.span));
        let reduced = statement.value.nodes().flat_map(|node| match &node.kind {
            ExprKind::Reduce(name, indices, ..) => indices.iter().map(|it| (it, Some(name), node.span)).collect(),
            _ => Vec::new(),
        });
        for (index, reduction, scope) in left.chain(reduced).filter(|(index, ..)| index.text != ast::ELLIPSIS) {
            let role = match reduction {
                Some(reduction) => format!("An index that `{}` reduces", reduction.text),
                None => format!("An index of `{}`", statement.name.text),
            };
            let extent = findings.indices.get(&index.span).or(uses.get_key_value(&index.text).map(|(name, _)| *name));
            let extent = extent.map(|extent| format!(" Its extent is `{extent}`.{}", findings.value(extent)));
            add(index, SymbolKind::Index, scope, index.text.clone(), format!("{role}.{}", extent.unwrap_or_default()));
        }
    }
    for gap in gaps {
        for index in indices_of(text, gap).unique_by(|index| index.text.clone()) {
            add(
                &index,
                SymbolKind::Index,
                Span { end: gap.span.end + 1, ..gap.span },
                index.text.clone(),
                "An index.".to_owned(),
            );
        }
    }
    symbols
}

/// The indices of a statement that does not parse: the names in its first brackets, and in those of its reductions.
fn indices_of<'a>(text: &'a str, gap: &'a Gap) -> impl Iterator<Item = Name> + 'a {
    let (mut binds, mut is_left) = (false, true);
    tokens(gap.span.of(text)).tuple_windows().filter_map(move |(previous, token)| {
        let name = Name { text: token.text.to_owned(), span: token.span };
        match token.text {
            "[" => {
                binds = std::mem::take(&mut is_left)
                    || functions::reduction(&Name { text: previous.text.to_owned(), ..name.clone() }).is_ok()
            }
            "]" | "if" | "=" => (binds, is_left) = (false, false),
            _ => {}
        }
        let span = Span { start: gap.span.start + token.span.start, end: gap.span.start + token.span.end };
        (binds && token.text.starts_with(char::is_alphabetic)).then_some(Name { span, ..name })
    })
}

/// The lines of comment that end just before `start`.
fn comment_before(text: &str, start: usize) -> String {
    let lines =
        text[..start].lines().rev().map_while(|line| line.trim_start_matches([' ', '\u{feff}']).strip_prefix('#'));
    lines.map(str::trim).collect_vec().into_iter().rev().join("\n")
}
