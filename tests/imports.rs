//! Imports run one way: each crate's top-level modules are layered, and no sibling modules form a cycle.
//!
//! A name that is imported through a re-export counts for the module that defines it. A module and its own
//! descendants may refer to each other.

use itertools::Itertools;
use regex_lite::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::iter::Peekable;
use std::path::Path;

/// Each crate's folder, and each of its top-level modules with those that it may import. Unit tests may import any.
const ALLOWED: &[(&str, &[(&str, &str)])] = &[
    (
        "src",
        &[
            ("api", ""),
            ("measure", "api"),
            ("tune", "api measure"),
            ("tensile", "api measure tune"),
            ("lsp", "api"),
            ("cli", "api lsp measure tune tensile"),
            ("fuzz", "api lsp measure tensile"),
        ],
    ),
    (
        "compiler/src",
        &[
            ("layout", ""),
            ("range", ""),
            ("verdict", ""),
            ("units", ""),
            ("expression", ""),
            ("target", "layout"),
            ("facts", "expression range"),
            ("schedule", "target"),
            ("order", ""),
            ("program", "expression order schedule target units"),
            ("reference", "expression program"),
            ("setting", "expression facts range target"),
            ("contraction", "expression facts order program setting"),
            ("slices", "contraction expression facts order range setting"),
            ("ragged", "contraction expression facts range schedule setting target"),
            ("tile", "expression facts layout target verdict"),
            ("plan", "contraction expression facts layout range schedule setting target tile units"),
            ("search", "contraction expression layout plan schedule setting target tile"),
            ("network", "order program slices target"),
            ("general", "expression facts network plan program range schedule target"),
            ("kernel", "layout range target verdict"),
            ("lower", "expression facts kernel layout range target tile"),
            ("llvm", "kernel layout range target"),
            ("sim", "kernel layout range target"),
            (
                "compile",
                "contraction expression facts kernel llvm lower order plan program ragged schedule search setting sim slices target tile units",
            ),
        ],
    ),
    (
        "grammar/src",
        &[
            ("error", ""),
            ("token", "error"),
            ("ast", "error"),
            ("limits", "error token"),
            ("rules", "ast error"),
            ("habits", "error rules token"),
            ("expected", "error habits rules token"),
            ("expression", "ast error limits rules"),
            ("parse", "ast error expected expression limits rules"),
            ("pieces", "token"),
            ("recover", "ast error habits limits parse pieces token"),
            ("format", "ast error parse token"),
        ],
    ),
    (
        "runtime/src",
        &[
            ("element", ""),
            ("strided", ""),
            ("fork", ""),
            ("replace", ""),
            ("progress", ""),
            ("host_expr", ""),
            ("device", ""),
            ("number", "element"),
            ("error", "device element"),
            ("interrupt", "device"),
            ("vendor", "device"),
            ("cpu", "device fork interrupt"),
            ("cuda", "device vendor"),
            ("hip", "device vendor"),
            ("open", "cpu cuda device hip"),
            ("signature", "element host_expr"),
            ("problem", "element host_expr signature strided"),
            ("view", "device element error number signature strided"),
            ("buffer", "device element error number view"),
            ("problem_builder", "element error host_expr problem signature strided view"),
            ("manifest", "element error host_expr problem signature"),
            ("workspace", "host_expr manifest problem"),
            (
                "executable",
                "buffer device element error fork host_expr interrupt manifest problem problem_builder progress signature strided view workspace",
            ),
            ("library", "device error executable host_expr manifest replace signature"),
            ("c_header", "element host_expr library signature"),
        ],
    ),
];

/// The names from the crate's root to a module or an item.
type Names = Vec<String>;

/// A path that a module mentions.
struct Mention {
    module: Names,
    path: Names,
    /// The name that it brings into the module, if it is in a `use`.
    binds: Option<String>,
}

/// What the modules of a crate mention.
#[derive(Default)]
struct Crate {
    modules: BTreeSet<Names>,
    mentions: Vec<Mention>,
}

impl Crate {
    fn read(folder: &str) -> Crate {
        let mut found = Crate::default();
        found.add_folder(Path::new(folder), &[]);
        found
    }

    fn add_folder(&mut self, folder: &Path, module: &[String]) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let stem = path.file_stem().unwrap().to_string_lossy().into_owned();
            let child = [module, std::slice::from_ref(&stem)].concat();
            if stem == "tests" {
                continue;
            }
            if path.is_dir() {
                self.add_folder(&path, &child);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let is_own = stem == "mod" || module.is_empty() && ["lib", "main"].contains(&&*stem);
                self.add_file(if is_own { module } else { &child }, &fs::read_to_string(path).unwrap());
            }
        }
    }

    fn add_file(&mut self, module: &[String], text: &str) {
        self.modules.insert(module.to_vec());
        self.add_block(module, &mut tokens(text).into_iter().peekable());
    }

    /// Reads up to the brace that closes the current block.
    fn add_block<'a>(&mut self, module: &[String], tokens: &mut Peekable<impl Iterator<Item = &'a str>>) {
        while let Some(&token) = tokens.peek() {
            if ["crate", "super"].contains(&token) {
                self.add_paths(module, vec![], false, tokens);
                continue;
            }
            tokens.next();
            match token {
                "}" => return,
                "{" => self.add_block(module, tokens),
                "use" => self.add_paths(module, vec![], true, tokens),
                "mod" => {
                    let inline = [module, &[tokens.next().unwrap().to_owned()]].concat();
                    if tokens.next_if_eq(&"{").is_some() {
                        self.modules.insert(inline.clone());
                        self.add_block(&inline, tokens);
                    }
                }
                _ => {}
            }
        }
    }

    /// Reads what follows `path`: more names, and in a `use` perhaps a list in braces.
    fn add_paths<'a>(
        &mut self,
        module: &[String],
        mut path: Names,
        is_use: bool,
        tokens: &mut Peekable<impl Iterator<Item = &'a str>>,
    ) {
        match tokens.next().unwrap() {
            "{" => {
                while tokens.next_if_eq(&"}").is_none() {
                    self.add_paths(module, path.clone(), is_use, tokens);
                    tokens.next_if_eq(&",");
                }
                return;
            }
            "self" => {}
            name => path.push(name.to_owned()),
        }
        if tokens.next_if_eq(&"::").is_some() {
            return self.add_paths(module, path, is_use, tokens);
        }
        let renamed = tokens.next_if_eq(&"as").and_then(|_| tokens.next()).map(str::to_owned);
        let binds = renamed.or(path.last().cloned()).filter(|_| is_use);
        self.mentions.push(Mention { module: module.to_vec(), path, binds });
    }

    /// The module that `path` leads to from `module`. A path into another crate leads no further.
    fn resolve(&self, module: &[String], path: &[String]) -> Names {
        let Some((name, rest)) = path.split_first() else { return module.to_vec() };
        let child = [module, &path[..1]].concat();
        let is_import = |it: &&Mention| it.module == module && it.binds.as_ref() == Some(name) && it.path[0] != *name;
        match name.as_str() {
            "crate" => self.resolve(&[], rest),
            "super" => self.resolve(&module[..module.len() - 1], rest),
            _ if self.modules.contains(&child) => self.resolve(&child, rest),
            _ => match self.mentions.iter().find(is_import) {
                Some(import) => self.resolve(module, &[&import.path, rest].concat()),
                None => module.to_vec(),
            },
        }
    }

    /// For each module, the siblings that it or its descendants import.
    fn imports(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
        for Mention { module, path, .. } in &self.mentions {
            let target = self.resolve(module, path);
            if let Some(fork) = module.iter().zip(&target).position(|(own, other)| own != other) {
                imports.entry(module[..=fork].join("::")).or_default().insert(target[..=fork].join("::"));
            }
        }
        imports
    }

    /// Each import that is part of a cycle.
    fn cycles(&self) -> Vec<String> {
        let imports = self.imports();
        let leads_to = |start: &String, end: &String| {
            let (mut seen, mut open) = (BTreeSet::new(), vec![start]);
            while let Some(module) = open.pop() {
                open.extend(imports.get(module).into_iter().flatten().filter(|next| seen.insert(*next)));
            }
            seen.contains(end)
        };
        let all = imports.iter().flat_map(|(from, targets)| targets.iter().map(move |to| (from, to)));
        all.filter(|(from, to)| leads_to(to, from)).map(|(from, to)| format!("{from} -> {to}")).collect()
    }
}

/// The words and punctuation of Rust source, without its comments and literals.
fn tokens(text: &str) -> Vec<&str> {
    let skipped = r##"//[^\n]*|\bb?r#"(?s:.*?)"#|\bb?r"[^"]*"|"(?s:[^"\\]|\\.)*"|'(?:[^'\\]|\\[^u])'"##;
    let pattern = Regex::new(&format!(r"{skipped}|(\w+|::|\S)")).unwrap();
    pattern.captures_iter(text).filter_map(|token| Some(token.get(1)?.as_str())).collect()
}

#[test]
fn top_level_modules_import_only_what_their_row_allows() {
    let mut faults = vec![];
    for (folder, rows) in ALLOWED {
        let found = Crate::read(folder);
        let (imports, modules) = (found.imports(), found.modules.iter().filter_map(|module| module.first()).dedup());
        assert_eq!(modules.collect_vec(), rows.iter().map(|(module, _)| module).sorted().collect_vec(), "{folder}");
        for (module, allowed) in *rows {
            let others = imports.get(*module).into_iter().flatten();
            let forbidden = others.filter(|other| !allowed.split_whitespace().contains(other.as_str()));
            faults.extend(forbidden.map(|other| format!("{folder}: {module} imports {other}")));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn no_siblings_import_each_other_in_a_cycle() {
    let cycles = ALLOWED.iter().map(|(folder, _)| (folder, Crate::read(folder).cycles()));
    let cycles = cycles.filter(|(_, cycles)| !cycles.is_empty()).collect_vec();
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn a_cycle_is_found_through_lists_re_exports_and_paths_but_not_through_comments_or_parents() {
    let files = [
        ("", "mod a; mod b; mod c; mod d; pub use {a::First as Renamed, d::Last};"),
        ("a", "use crate::{b::{self, Second}, Last}; mod tests { use super::*; }"),
        ("b", "mod inner; use inner::Deep;"),
        ("b inner", "fn f() { let brace = '}'; super::super::c::g::<u8>(super::Second) }"),
        ("c", "pub(crate) fn g(_: crate::Renamed) {}"),
        ("d", "// crate::a\nconst TEXT: &str = \"use crate::b;\";"),
    ];
    let mut found = Crate::default();
    for (module, text) in files {
        found.add_file(&module.split_whitespace().map(str::to_owned).collect_vec(), text);
    }
    assert_eq!(found.cycles(), ["a -> b", "b -> c", "c -> a"]);
}
