//! Writes typed C functions for the contractions of a library.

use crate::{Element, HostExpr, Kind, Library, Parameter, Signature};
use std::collections::HashSet;

/// A C header with two typed functions for each contraction of `library`, written over those of `einsmith.h`.
///
/// `run_NAME` computes the results and waits, and `prepare_NAME` makes a call for `einsmith_launch`. Both take the
/// kernel, the extents in the order in which the parameters first name them, then the parameters. A tensor is its
/// address and its strides, which are null if it is dense.
pub fn c_header(library: &Library) -> String {
    let signature = |name| library.manifests().iter().map(|found| &found.signature).find(|found| found.name == name);
    let functions: String = library.names().into_iter().filter_map(signature).map(functions).collect();
    format!("/* Written by `einsmith compile --header`. */\n#pragma once\n#include <einsmith.h>\n{functions}")
}

fn functions(signature: &Signature) -> String {
    let (name, count) = (identifier(&signature.name), signature.parameters.len());
    let mut seen = HashSet::new();
    let axes = signature.parameters.iter().flat_map(|parameter| &parameter.shape).flatten();
    let sizes = axes.filter(|&&extent| literal(signature, extent).is_none() && seen.insert(extent));
    let mut declarations: Vec<_> = sizes.map(|&extent| format!("int64_t {}", size(signature, extent))).collect();
    let (mut shapes, mut arguments) = (String::new(), String::new());
    for (position, parameter) in signature.parameters.iter().enumerate() {
        let (declaration, shape, argument) =
            pass(signature, parameter, signature.result_positions().contains(&position));
        declarations.push(declaration);
        shapes += &shape;
        arguments += &format!("        {{{argument}}},\n");
    }
    let parameters = declarations.join(",\n        ");
    let body = format!("{shapes}    const einsmith_argument arguments[] = {{\n{arguments}    }};");
    let comment = signature.to_string().replace(|c: char| !c.is_alphanumeric() && !" _:,[]()->".contains(c), "_");
    format!(
        "
/* {comment} */
static inline einsmith_status run_{name}(const einsmith_kernel *kernel,
        {parameters}) {{
{body}
    return einsmith_run(kernel, arguments, {count});
}}

static inline einsmith_status prepare_{name}(const einsmith_kernel *kernel,
        {parameters},
        void *workspace, size_t workspace_bytes, einsmith_call **call) {{
{body}
    return einsmith_prepare(kernel, arguments, {count}, workspace, workspace_bytes, call);
}}
"
    )
}

/// A parameter's declaration, the statement that makes its shape, and the fields of its `einsmith_argument`.
fn pass(signature: &Signature, parameter: &Parameter, is_result: bool) -> (String, String, String) {
    let name = identifier(&parameter.name);
    let constant = |element: Element| format!("EINSMITH_{}", element.to_string().to_uppercase());
    let Some(shape) = &parameter.shape else {
        // C has no narrow floats, so such a scalar travels as a `float`.
        let is_narrow = parameter.element.kind() == Kind::Float && parameter.element.bytes() < 4;
        let element = if is_narrow { Element::F32 } else { parameter.element };
        let fields = format!("{}, EINSMITH_SCALAR, &in_{name}, NULL, NULL", constant(element));
        return (format!("{} in_{name}", c_type(element)), String::new(), fields);
    };
    let (qualifier, data) = if is_result { ("", format!("out_{name}")) } else { ("const ", format!("in_{name}")) };
    let declaration = format!("{qualifier}{} *{data}", c_type(parameter.element.stored()));
    let head = format!("{}, {}, {data}", constant(parameter.element), shape.len());
    if shape.is_empty() {
        return (declaration, String::new(), format!("{head}, NULL, NULL"));
    }
    let mut extents: Vec<_> = shape.iter().map(|&extent| size(signature, extent)).collect();
    if let Some(last) = extents.last_mut().filter(|_| parameter.element.is_packed()) {
        // An odd extent must be refused, and not rounded down.
        *last = format!("{last} % 2 ? -1 : {last} / 2");
    }
    (
        format!("{declaration}, const int64_t *strides_{name}"),
        format!("    const int64_t shape_{name}[] = {{{}}};\n", extents.join(", ")),
        format!("{head}, shape_{name}, strides_{name}"),
    )
}

fn literal(signature: &Signature, extent: usize) -> Option<i64> {
    if let Some(HostExpr::Const(value)) = signature.extents[extent].formula { Some(value) } else { None }
}

fn size(signature: &Signature, extent: usize) -> String {
    // With the prefix `size_`, an extent `t` would hide a type.
    let named = || format!("extent_{}", identifier(&signature.extents[extent].name));
    literal(signature, extent).map_or_else(named, |value| value.to_string())
}

/// `name` with every character that C forbids spelt as its code. It always gets a prefix, so it is never a keyword.
fn identifier(name: &str) -> String {
    let spell = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c.into() } else { format!("_u{:x}_", c as u32) };
    name.chars().map(spell).collect()
}

/// The C type of an element. A narrow float is its bits.
fn c_type(element: Element) -> String {
    match (element, element.kind()) {
        (Element::F64, _) => "double".to_owned(),
        (Element::F32, _) => "float".to_owned(),
        (_, Kind::Bool) => "bool".to_owned(),
        (_, Kind::Complex) => format!("einsmith_{element}"),
        (_, Kind::Integer) if !element.is_unsigned() => format!("int{}_t", element.bytes() * 8),
        _ => format!("uint{}_t", element.bytes() * 8),
    }
}
