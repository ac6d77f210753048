//! TypeScript, and ES modules that are required, as JavaScript that Node runs. Types are not checked.

use std::path::Path;

use oxc::allocator::{Allocator, TakeIn};
use oxc::ast::ast::{Expression, Program, Statement};
use oxc::codegen::Codegen;
use oxc::diagnostics::Diagnostics;
use oxc::parser::{ParseOptions, Parser};
use oxc::semantic::SemanticBuilder;
use oxc::span::SourceType;
use oxc::transformer::{JsxRuntime, Module, TransformOptions, Transformer};
use oxc::transformer_plugins::ModuleRunnerTransform;
use serde::Deserialize;
use towline_model::Failure;

use crate::Result;

/// What the transform has imports and exports call, in the order that `loader.cjs` gives them.
const LINKAGE: &str = "__vite_ssr_import__, __vite_ssr_dynamic_import__, __vite_ssr_import_meta__, __vite_ssr_exports__, __vite_ssr_exportAll__";
/// What a `.ts` file has even when it is imported as an ES module.
const OF_COMMONJS: [(&str, &str); 3] = [
    ("require", "(await import('node:module')).createRequire(import.meta.url)"),
    ("__filename", "(await import('node:url')).fileURLToPath(import.meta.url)"),
    (
        "__dirname",
        "(await import('node:path')).dirname((await import('node:url')).fileURLToPath(import.meta.url))",
    ),
];

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Commonjs,
    Module,
}

/// `None` if Node can take the file as it is.
pub(super) fn compile(
    path: &Path,
    format: Format,
    read: impl FnOnce() -> Result<String>,
) -> Result<Option<String>> {
    let Ok(kind) = SourceType::from_path(path) else { return Ok(None) };
    let (typed, required) = (
        kind.is_typescript() || path.extension().is_some_and(|ending| ending == "jsx"),
        format == Format::Commonjs,
    );
    if !typed && !required {
        return Ok(None);
    }
    let (source, allocator) = (read()?, Allocator::default());
    let check = |problems: &Diagnostics| {
        problems.errors().next().map_or(Ok(()), |problem| {
            let before = problem
                .labels
                .first()
                .and_then(|label| source.get(..label.offset() as usize))
                .unwrap_or_default();
            let (line, column) = (
                before.matches('\n').count() + 1,
                before.chars().rev().take_while(|c| *c != '\n').count() + 1,
            );
            Err(Failure::runtime(format_args!(
                "{}:{line}:{column}: {}",
                path.display(),
                problem.message
            )))
        })
    };
    let lenient = ParseOptions {
        allow_return_outside_function: true,
        build_module_record: true,
        ..ParseOptions::default()
    };
    let parsed =
        Parser::new(&allocator, &source, kind.with_unambiguous(true)).with_options(lenient).parse();
    let (mut program, is_module) =
        (parsed.program, parsed.module_record.is_some_and(|record| record.has_module_syntax));
    if !typed && !is_module {
        return Ok(None);
    }
    check(&parsed.diagnostics)?;
    program.hashbang = None;
    if typed {
        let mut options = TransformOptions::default();
        (options.env.module, options.jsx.runtime) = (Module::CommonJS, JsxRuntime::Classic);
        let scoping =
            SemanticBuilder::new().with_enum_eval(true).build(&program).semantic.into_scoping();
        check(
            &Transformer::new(&allocator, path, &options)
                .build_with_scoping(scoping, &mut program)
                .diagnostics,
        )?;
    }
    let scoping = SemanticBuilder::new().build(&program).semantic.into_scoping();
    if !required {
        let wanted = |name: &str| {
            path.extension().is_none_or(|ending| ending != "mts")
                && scoping.root_unresolved_references().contains_key(name)
        };
        let shims = OF_COMMONJS
            .iter()
            .filter(|(name, _)| wanted(name))
            .map(|(name, value)| format!("const {name} = {value};"));
        return Ok(Some(shims.collect::<String>() + &Codegen::new().build(&program).code));
    }
    let exports = program.body.iter().any(|statement| {
        statement.is_module_declaration() && !matches!(statement, Statement::ImportDeclaration(_))
    });
    ModuleRunnerTransform::new().transform(&allocator, &mut program, scoping);
    import_without_waiting(&allocator, &mut program);
    let (strict, code) =
        (if is_module { "'use strict';" } else { "" }, Codegen::new().build(&program).code);
    // A function of its own, so that the module may declare `require` or `__dirname` itself.
    Ok(Some(format!(
        "(function ({LINKAGE}) {{{strict}{code}\n}}).apply(exports, module.link({exports}, (name, how) => import(name, how)));"
    )))
}

/// The transform is made for a loader that is asynchronous, and `require` is not.
fn import_without_waiting<'a>(allocator: &'a Allocator, program: &mut Program<'a>) {
    for statement in &mut program.body {
        let Statement::VariableDeclaration(declaration) = statement else { continue };
        for value in declaration.declarations.iter_mut().flat_map(|declarator| &mut declarator.init)
        {
            if let Expression::AwaitExpression(awaited) = value
                && let Expression::CallExpression(call) = &awaited.argument
                && call.callee.is_specific_id("__vite_ssr_import__")
            {
                *value = awaited.argument.take_in(&allocator);
            }
        }
    }
}
