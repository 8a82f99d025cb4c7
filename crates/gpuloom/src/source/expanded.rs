//! A source that has been read to the end: its text for the compiler, and its kernels.

use super::declarations::{Base, CType, Declarations, Variable};
use super::lexer::quote;
use super::mapped::MappedText;
use super::own_element::OwnIndex;
use super::preprocess::{Preprocessed, preprocess};
use super::probe::{self, Compiler, Outline};
use super::usage::{Access, Usage};
use super::{GroupUse, ImageKind, Param, ParamKind, Signature, Source, Space, log, markers};
use crate::data::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::text::{Span, TextFile};
use indexmap::IndexMap;
use std::ops::Range;
use std::sync::Arc;

pub(crate) struct Expanded {
    /// The main file's name.
    pub name: String,
    pub flags: String,
    /// Until [`Expanded::lay_out_structs`] has run, struct parameters are unsupported.
    pub kernels: Vec<Signature>,
    text: MappedText,
    /// The struct that each parameter (by kernel, then position) takes or points to.
    struct_params: Vec<(usize, usize, Arc<Outline>)>,
    types: IndexMap<String, NamedType>,
    unfilled: Vec<Span>,
    /// The bodies of the functions that hold unfilled markers, without their braces.
    unfilled_bodies: Vec<Range<usize>>,
    /// The lines that use `__LINE__` or `__FILE__`.
    self_aware_lines: Vec<usize>,
    /// Goes between the source and a probe, since a later macro may have a member's name.
    undefinitions: String,
}

enum NamedType {
    Number(DType),
    Struct(Arc<Outline>),
}

impl Expanded {
    pub fn new(source: &Source, compiler: &dyn Compiler) -> Result<Expanded> {
        let (name, flags, read) = read_through(source, compiler)?;
        Ok(Expanded::read(name, flags, read))
    }

    fn read(name: String, flags: String, preprocessed: Preprocessed) -> Expanded {
        let Preprocessed {
            text, tokens, unfilled, code_lines, has_line_directives, macros, ..
        } = preprocessed;
        let mut self_aware_lines: Vec<usize> = (tokens.iter())
            .filter(|token| !has_line_directives && (token.is("__LINE__") || token.is("__FILE__")))
            .filter_map(|t| {
                code_lines[..code_lines.partition_point(|&l| l <= t.range.start)].last()
            })
            .copied()
            .collect();
        self_aware_lines.sort_unstable();
        self_aware_lines.dedup();

        let source = Declarations::parse(tokens);
        let outlines = probe::outlines(&source);
        let bodies: Vec<Range<usize>> = (source.functions.iter())
            .map(|f| {
                source.tokens[f.body.start].range.end..source.tokens[f.body.end - 1].range.start
            })
            .collect();
        let marker_in = |body: &Range<usize>| {
            let first =
                unfilled.get(unfilled.partition_point(|marker| marker.start < body.start))?;
            text.locate(first.clone()).filter(|_| first.start < body.end)
        };

        let (mut usage, mut kernels, mut struct_params) = (Usage::new(&source), vec![], vec![]);
        for (index, function) in source.functions.iter().enumerate().filter(|f| f.1.is_kernel) {
            let Some(span) = text.locate(function.name.range.clone()) else { continue };
            let (mut params, own_index) = (Vec::new(), OwnIndex::of(&source, function));
            for (position, variable) in function.params.iter().enumerate() {
                if let Base::Struct(which) = variable.ctype.base {
                    struct_params
                        .extend(outlines[which].clone().map(|o| (kernels.len(), position, o)));
                }
                let Range { start, end } = variable.range;
                let span = text.locate(start..end.max(start)).unwrap_or(span.clone());
                let param = param(&source, variable, usage.access(index, position), span);
                let is_elementwise = !param.may_escape && own_index.is_only_index_of(&param.name);
                params.push(Param { is_elementwise, ..param });
            }
            let reachable = usage.reachable(index);
            let behaviour = usage.behaviour(&reachable);
            let shares_memory = params.iter().any(|param| param.space == Space::Local);
            kernels.push(Signature {
                name: function.name.text.to_string(),
                span,
                params,
                group_use: if shares_memory { GroupUse::Cooperates } else { behaviour.group_use },
                reads_extent: behaviour.reads_extent,
                prints: behaviour.prints,
                is_straight: !behaviour.loops && !behaviour.has_atomics,
                has_atomics: behaviour.has_atomics,
                keeps_state: behaviour.keeps_state,
                recursion: usage
                    .recursive(index)
                    .and_then(|f| text.locate(source.functions[f].name.range.clone())),
                unfilled: reachable.iter().find_map(|&callee| marker_in(&bodies[callee])),
            });
        }
        Expanded {
            name,
            flags,
            kernels,
            struct_params,
            types: named_types(&source, &outlines),
            unfilled_bodies: bodies
                .iter()
                .filter(|body| marker_in(body).is_some())
                .cloned()
                .collect(),
            unfilled: unfilled.iter().filter_map(|marker| text.locate(marker.clone())).collect(),
            self_aware_lines,
            undefinitions: macros.undefinitions(),
            text,
        }
    }

    /// The source with its includes and substitutions in place.
    pub fn text(&self) -> &str {
        self.text.text()
    }

    pub fn is_same_as(&self, other: &Expanded) -> bool {
        (&self.name, &self.flags, self.text()) == (&other.name, &other.flags, other.text())
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<TextFile>> {
        self.text.files()
    }

    /// Where each line of [`Self::text`] came from.
    pub fn line_origins(&self) -> Vec<Option<Span>> {
        let origin = |(start, line): (usize, &str)| {
            self.text
                .locate(start + line.len() - line.trim_start().len()..start + line.trim_end().len())
        };
        crate::text::lines_with_offsets(self.text()).map(origin).collect()
    }

    /// [`Self::text`], with `#line` directives if `__LINE__` or `__FILE__` would otherwise change.
    pub fn numbered(&self) -> Option<String> {
        let (mut numbered, mut copied) = (String::new(), 0);
        for &start in &self.self_aware_lines {
            let origin = self.text.locate(start..start)?;
            numbered += &self.text()[copied..start];
            numbered += &format!("#line {} {}\n", origin.line(), quote(&origin.file.name));
            copied = start;
        }
        (!self.self_aware_lines.is_empty()).then(|| numbered + &self.text()[copied..])
    }

    /// [`Self::text`] with nothing in the functions that hold unfilled markers, which can't be
    /// launched anyway, for when the gaps keep it from building.
    pub fn without_unfilled_bodies(&self) -> Option<String> {
        let (mut stubbed, mut copied) = (String::new(), 0);
        for body in self.unfilled_bodies.iter() {
            stubbed += self.text().get(copied..body.start)?;
            stubbed.extend(self.text()[body.clone()].matches('\n'));
            copied = body.end;
        }
        (!self.unfilled_bodies.is_empty()).then(|| stubbed + &self.text()[copied..])
    }

    /// The error for a failed build of [`Self::text`].
    pub fn diagnose(&self, log: &str) -> Error {
        let error = log::diagnose(&self.text, &self.name, log);
        self.unfilled.iter().take(8).fold(error, |error, marker| {
            error.help(format!("nothing fills `{}` at {marker:?}", marker.text().trim()))
        })
    }

    /// Completes the signatures of kernels that take structs. `text` is the form that built.
    pub fn lay_out_structs(&mut self, compiler: &dyn Compiler, text: &str) -> Result<()> {
        let distinct: IndexMap<_, &Outline> = self
            .struct_params
            .iter()
            .map(|(.., outline)| (Arc::as_ptr(outline), &**outline))
            .collect();
        let outlines: Vec<_> = distinct.values().copied().collect();
        let layouts = self.layouts(compiler, &outlines, text)?;
        for (kernel, position, outline) in &self.struct_params {
            let param = &mut self.kernels[*kernel].params[*position];
            let layout =
                distinct.get_index_of(&Arc::as_ptr(outline)).and_then(|i| layouts[i].clone());
            param.kind =
                layout.map_or(ParamKind::Unsupported, |dtype| kind_of(param.space, Some(dtype)));
        }
        Ok(())
    }

    fn layouts(
        &self,
        compiler: &dyn Compiler,
        outlines: &[&Outline],
        text: &str,
    ) -> Result<Vec<Option<DType>>> {
        let text = format!("{text}{}", self.undefinitions);
        probe::ask_layouts(compiler, outlines, &text, &self.flags)
    }

    pub fn has_type(&self, name: &str) -> bool {
        self.types.contains_key(bare(name))
    }

    pub fn type_names(&self) -> impl Iterator<Item = &String> {
        self.types.keys()
    }

    /// A struct or typedef of the source, as the device lays it out. `text` is the form that built.
    pub fn dtype(&self, name: &str, compiler: &dyn Compiler, text: &str) -> Result<DType> {
        let found = match self.types.get(bare(name)) {
            Some(NamedType::Number(dtype)) => Some(dtype.clone()),
            Some(NamedType::Struct(outline)) => {
                // A probe compiles the whole source, so a parameter's layout is worth finding.
                let mut params = self.struct_params.iter().filter(|p| Arc::ptr_eq(&p.2, outline));
                match params.find_map(|&(kernel, at, _)| self.kernels[kernel].params[at].element())
                {
                    Some(dtype) => Some(dtype.clone()),
                    None => self.layouts(compiler, &[outline], text)?.pop().flatten(),
                }
            }
            None => DType::from_opencl_name(name),
        };
        found.ok_or_else(|| {
            Error::argument(format!("`{}` has no type `{name}` that arrays can hold", self.name))
                .suggest(name, self.type_names())
        })
    }
}

/// The main file's name, the compiler's flags, and the source with its includes and substitutions.
pub(super) fn read_through(
    source: &Source,
    compiler: &dyn Compiler,
) -> Result<(String, String, Preprocessed)> {
    let file = source.read().map_err(|error| error.with_kind(ErrorKind::Build))?;
    let mut setup = source.options.setup()?;
    setup.prelude.extend(source.preamble.clone());
    let read = preprocess(&file, &source.options, &setup, &|questions| {
        match probe::ask_conditions(compiler, questions, &setup.flags) {
            // A malformed condition: building the source itself will say which.
            Err(error) if error.kind() == ErrorKind::Build => Ok(Vec::new()),
            answers => answers,
        }
    })?;
    markers::check_all_used(&source.options, &read.markers)?;
    Ok((file.name.clone(), setup.flags, read))
}

fn bare(type_name: &str) -> &str {
    type_name.trim_prefix("struct ")
}

fn named_types(
    source: &Declarations,
    outlines: &[Option<Arc<Outline>>],
) -> IndexMap<String, NamedType> {
    let of_struct = |index: usize| outlines[index].clone().map(NamedType::Struct);
    let tags = source.tags.iter().map(|(tag, &index)| (tag, of_struct(index)));
    let typedefs = source.typedefs.iter().map(|(name, ctype)| {
        let named = match ctype {
            CType { pointers: 1.., .. } | CType { array_axes: 1.., .. } => None,
            CType { base: Base::Number(dtype), .. } => Some(NamedType::Number(dtype.clone())),
            CType { base: Base::Struct(index), .. } => of_struct(*index),
            _ => None,
        };
        (name, named)
    });
    tags.chain(typedefs).filter_map(|(name, named)| Some((name.to_string(), named?))).collect()
}

fn param(source: &Declarations, variable: &Variable, access: Access, span: Span) -> Param {
    let ctype = &variable.ctype;
    let space = match ctype.base {
        Base::Image(_) => Space::Global,
        _ if ctype.pointers == 0 => Space::Private,
        _ => ctype.space,
    };
    let (base_name, kind) = match &ctype.base {
        Base::Void => ("void".into(), kind_of(space, None)),
        Base::Number(dtype) => (dtype.opencl_name(), kind_of(space, Some(dtype.clone()))),
        Base::Struct(index) => (source.structs[*index].name.clone(), ParamKind::Unsupported),
        Base::Image(axes) => (
            format!("image{axes}d_t"),
            ParamKind::Image(ImageKind { axes: *axes, texel: access.texel }),
        ),
        Base::Sampler => ("sampler_t".into(), ParamKind::Sampler),
        Base::Unknown(name) => (name.to_string(), ParamKind::Unsupported),
    };
    // The length of a pointed-to array is not known here, and local memory is counted in them.
    let is_beyond_us = ctype.pointers > 1 || space == Space::Local && ctype.array_axes > 0;
    let is_image = matches!(kind, ParamKind::Image(_));
    Param {
        name: variable.name.to_string(),
        type_name: base_name + &"*".repeat(ctype.pointers),
        space,
        is_const: ctype.is_const || space == Space::Constant || is_image && !ctype.is_writable,
        may_write: if is_image {
            ctype.is_writable
        } else {
            space == Space::Global && access.may_write
        },
        may_escape: access.may_escape,
        is_elementwise: false,
        kind: if is_beyond_us { ParamKind::Unsupported } else { kind },
        span,
    }
}

fn kind_of(space: Space, dtype: Option<DType>) -> ParamKind {
    match space {
        Space::Private => dtype.map_or(ParamKind::Unsupported, ParamKind::Value),
        Space::Global | Space::Constant => ParamKind::Pointer(dtype),
        Space::Local => ParamKind::Local(dtype.map_or(1, |dtype| dtype.size())),
    }
}
