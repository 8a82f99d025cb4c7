//! Small programs that ask the device compiler what only it knows: which of its own macros hold,
//! and how it lays out a struct.

use super::declarations::{Base, CType, Declarations, Struct, Variable};
use crate::data::{DType, Field, Scalar, StructType};
use crate::error::Result;
use std::fmt::Write;
use std::sync::Arc;

/// A program whose kernel [`Probe::KERNEL`], run as one work-item, fills a `ulong` array.
pub(crate) struct Probe<'a> {
    pub text: String,
    pub flags: &'a str,
    pub answers: usize,
}

/// The device compiler, as the source layer sees it.
pub(crate) trait Compiler {
    fn run(&self, probe: &Probe) -> Result<Vec<u64>>;
}

impl<'a> Probe<'a> {
    pub const KERNEL: &'static str = "gpuloom_probe";

    fn new(before: &str, statements: &str, answers: usize, flags: &'a str) -> Self {
        let kernel = Self::KERNEL;
        let text = format!(
            "{before}\n__kernel void {kernel}(__global ulong *gpuloom_out) {{\n{statements}}}\n"
        );
        Probe { text, flags, answers }
    }
}

/// Whether each `#if` condition holds.
pub(super) fn ask_conditions(
    compiler: &dyn Compiler,
    conditions: &[&String],
    flags: &str,
) -> Result<Vec<bool>> {
    let (count, mut statements) = (conditions.len(), String::new());
    for (i, condition) in conditions.iter().enumerate() {
        let _ = writeln!(statements, "#if {condition}\ngpuloom_out[{i}] = 1;\n#endif");
    }
    let answers = compiler.run(&Probe::new("", &statements, count, flags))?;
    Ok(answers.into_iter().map(|answer| answer != 0).collect())
}

/// The size of each of some types of `text`.
pub(super) fn ask_sizes(
    compiler: &dyn Compiler,
    text: &str,
    types: &[String],
    flags: &str,
) -> Result<Vec<usize>> {
    if types.is_empty() {
        return Ok(Vec::new());
    }
    let statements: String = types
        .iter()
        .enumerate()
        .map(|(i, name)| format!("gpuloom_out[{i}] = sizeof({name});\n"))
        .collect();
    Ok(compiler
        .run(&Probe::new(text, &statements, types.len(), flags))?
        .into_iter()
        .map(|size| size as usize)
        .collect())
}

/// A struct's members as declared, before the compiler has placed them.
#[derive(Debug)]
pub(super) struct Outline {
    pub name: String,
    spelling: Option<String>,
    members: Vec<Member>,
}

#[derive(Debug)]
struct Member {
    name: String,
    array_axes: usize,
    base: Result<DType, Arc<Outline>>,
}

/// The outline of each struct, or `None` for one that host data can't describe.
pub(super) fn outlines(source: &Declarations) -> Vec<Option<Arc<Outline>>> {
    let mut outliner =
        Outliner { structs: &source.structs, done: vec![None; source.structs.len()] };
    (0..source.structs.len()).map(|index| Some(outliner.outline(index, 0)?.0)).collect()
}

struct Outliner<'a> {
    structs: &'a [Struct],
    done: Vec<Option<Counted>>,
}

/// An outline with its number of members, nested ones included.
type Counted = Option<(Arc<Outline>, usize)>;

impl Outliner<'_> {
    const MAX_NESTING: usize = 64;
    const MAX_MEMBERS: usize = 10_000;

    fn outline(&mut self, index: usize, depth: usize) -> Counted {
        if let Some(done) = &self.done[index] {
            return done.clone();
        }
        self.done[index] = Some(None);
        let Struct { name, spelling, members } = &self.structs[index];
        let mut total = members.len();
        let member = |Variable { name, ctype, .. }: &Variable| {
            let base = match ctype {
                CType { pointers: 1.., .. } => Ok(Scalar::U64.into()),
                CType { base: Base::Number(dtype), .. } => Ok(dtype.clone()),
                CType { base: Base::Struct(inner), .. } if depth < Self::MAX_NESTING => {
                    let (inner, count) = self.outline(*inner, depth + 1)?;
                    total += count;
                    Err(inner)
                }
                _ => return None,
            };
            Some(Member { name: name.to_string(), array_axes: ctype.array_axes, base })
        };
        let members = members.iter().map(member).collect::<Option<Vec<_>>>()?;
        let outline = Arc::new(Outline { name: name.clone(), spelling: spelling.clone(), members });
        let done = (1..=Self::MAX_MEMBERS).contains(&total).then_some((outline, total));
        self.done[index] = Some(done.clone());
        done
    }
}

/// Each struct as the compiler lays it out in the program `text`.
pub(super) fn ask_layouts(
    compiler: &dyn Compiler,
    outlines: &[&Outline],
    text: &str,
    flags: &str,
) -> Result<Vec<Option<DType>>> {
    // The same walk runs twice: to write down its questions, then to be given their answers.
    let (mut statements, mut count) = (String::new(), 0);
    for outline in outlines {
        let Some(spelling) = &outline.spelling else { continue };
        let _ = writeln!(
            statements,
            "{{ __global {spelling} *gpuloom_s = (__global void *)gpuloom_out;"
        );
        outline.place("gpuloom_s[0]", &mut |question| {
            let _ = writeln!(statements, "gpuloom_out[{count}] = {question};");
            count += 1;
            1
        });
        statements.push_str("}\n");
    }
    let answers = match count {
        0 => Vec::new(),
        _ => compiler.run(&Probe::new(text, &statements, count, flags))?,
    };
    let mut answers = answers.into_iter().map(|answer| answer as usize);
    let layout = |outline: &&Outline| {
        outline.spelling.as_ref()?;
        outline.place("", &mut |_| answers.next().unwrap_or(0))
    };
    Ok(outlines.iter().map(layout).collect())
}

impl Outline {
    /// `None` if a member doesn't have the size of its declared type, as with a packed enum.
    fn place(&self, path: &str, ask: &mut dyn FnMut(String) -> usize) -> Option<DType> {
        let size = ask(format!("sizeof({path})"));
        // Collected first, since every question must be asked whatever the answers are.
        let fields: Vec<Option<Field>> = (self.members.iter())
            .map(|Member { name, array_axes, base }| {
                let mut member = format!("{path}.{name}");
                let offset = ask(format!("(size_t)&{member} - (size_t)&{path}"));
                let mut sizes = vec![ask(format!("sizeof({member})"))];
                for _ in 0..*array_axes {
                    member.push_str("[0]");
                    sizes.push(ask(format!("sizeof({member})")));
                }
                let base = match base {
                    Ok(dtype) => dtype.clone(),
                    Err(inner) => inner.place(&member, ask)?,
                };
                let dtype = sizes
                    .windows(2)
                    .rev()
                    .fold(base, |inner, pair| DType::Array(inner.into(), pair[0] / pair[1].max(1)));
                (dtype.size() == sizes[0]).then(|| Field { name: name.clone(), offset, dtype })
            })
            .collect();
        let fields = fields.into_iter().collect::<Option<_>>().filter(|_| size > 0)?;
        Some(DType::Struct(StructType { name: self.name.clone(), size, fields }.into()))
    }
}
