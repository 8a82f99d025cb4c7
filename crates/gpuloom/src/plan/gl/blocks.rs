//! Checks a buffer against a block's offsets and strides, as the driver reports them.

use super::{Block, Member};
use crate::data::{DType, Leaf, Scalar, is_padding};
use crate::plan::{Resource, Typing};
use std::fmt::Write;

/// No block is read further than this to find a mismatch; arrays repeat long before.
const MOST_NUMBERS: usize = 1 << 14;
const MOST_LINES: usize = 12;

/// One number of a block.
struct Number<'a> {
    offset: usize,
    member: &'a Member,
    /// Its place in its vector.
    lane: usize,
}

impl Member {
    fn numbers(&self, most_elements: usize) -> impl Iterator<Item = Number<'_>> {
        let starts = move |array: Option<(usize, usize)>| {
            let (len, stride) = array.unwrap_or((1, 0));
            (0..if len == 0 { most_elements } else { len }).map(move |index| index * stride)
        };
        let (size, gl_type) = (self.gl_type.stored().size(), self.gl_type);
        let (vectors, lanes) = match self.is_row_major && gl_type.columns > 1 {
            true => (gl_type.rows, gl_type.columns),
            false => (gl_type.columns, gl_type.rows),
        };
        let elements = starts(self.outer_array)
            .flat_map(move |outer| starts(self.array).map(move |inner| outer + inner));
        let vectors = elements
            .flat_map(move |element| (0..vectors).map(move |i| element + i * self.matrix_stride));
        vectors.flat_map(move |vector| {
            (0..lanes).map(move |lane| Number {
                offset: self.offset + vector + lane * size,
                member: self,
                lane,
            })
        })
    }

    fn is_padding(&self) -> bool {
        self.name.rsplit('.').next().is_some_and(is_padding)
    }

    /// The length and stride of the outermost array that it is in.
    pub(super) fn top_array(&self) -> Option<(usize, usize)> {
        self.outer_array.or(self.array)
    }

    /// Where its last number ends; `None` if it is as long as the buffer.
    fn end(&self) -> Option<usize> {
        let last = |array: Option<(usize, usize)>| {
            array.map_or(Some(0), |(len, stride)| Some(len.checked_sub(1)? * stride))
        };
        let one = Member { array: None, outer_array: None, ..self.clone() };
        let end = one.numbers(1).last()?.offset + self.gl_type.stored().size();
        Some(end + last(self.outer_array)? + last(self.array)?)
    }
}

/// How a buffer repeats.
struct Rows {
    /// The numbers of one device record, by offset.
    leaves: Vec<Leaf>,
    record: usize,
    /// A struct, or the last axis; `None` for a flat array of numbers.
    row: Option<usize>,
}

impl Rows {
    fn of(resource: &Resource) -> Rows {
        let (layout, mut leaves) = (&resource.layout, resource.layout.element.leaves());
        leaves.sort_by_key(|leaf| leaf.offset);
        let row = match (&resource.dtype, &resource.shape[..]) {
            (DType::Struct(_), _) => Some(layout.record_bytes()),
            (_, [_, .., last @ 2..=usize::MAX]) => {
                Some(last / layout.group * layout.record_bytes())
            }
            _ => None,
        };
        Rows { leaves, record: layout.record_bytes().max(1), row }
    }

    fn at(&self, offset: usize) -> Option<Scalar> {
        let found = self.leaves.binary_search_by_key(&(offset % self.record), |leaf| leaf.offset);
        found.ok().map(|index| self.leaves[index].scalar)
    }
}

/// Why the shader would not read the buffer's values as they are, if it wouldn't.
pub(super) fn mismatch(block: &Block, resource: &Resource) -> Option<String> {
    let (bytes, element) = (resource.device_bytes(), &resource.layout.element);
    let is_own = || block.record().is_ok_and(|record| record == *element);
    if resource.typing == Typing::Untyped || is_own() {
        return shortfall(block, bytes);
    }
    let rows = Rows::of(resource);
    let mut budget = MOST_NUMBERS;
    for member in block.members.iter().filter(|member| !member.is_padding()) {
        let most = (rows.record / 4).clamp(4, 64);
        for number in member.numbers(most).take(budget.max(16)) {
            budget = budget.saturating_sub(1);
            let (wanted, offset) = (member.gl_type.scalar, number.offset);
            let fits = match rows.at(offset) {
                Some(held) if wanted == Scalar::Bool => matches!(held, Scalar::I32 | Scalar::U32),
                // GLSL has no small types; shaders unpack them from a `uint`.
                Some(held) => held == wanted || wanted == Scalar::U32 && held.size() < 4,
                // A `vec4` over a `float3`.
                None => number.lane == 3,
            };
            if !fits {
                let held =
                    rows.at(offset).map_or("padding".into(), |s| format!("`{}`", s.opencl_name()));
                return Some(format!("at byte {offset}, `{}` meets {held}", number.member.name));
            }
        }
    }
    shortfall(block, bytes)
        .or_else(|| misplaced_field(block, element))
        .or_else(|| misfit_stride(block, &rows, bytes))
}

fn shortfall(block: &Block, bytes: usize) -> Option<String> {
    let needed = block.members.iter().filter_map(Member::end).max().unwrap_or(0);
    (bytes < needed).then(|| format!("the block needs {needed} bytes, and the buffer has {bytes}"))
}

/// Fields of the same name and type may still be in another order.
fn misplaced_field(block: &Block, element: &DType) -> Option<String> {
    let DType::Struct(record) = element else { return None };
    block.members.iter().filter(|member| !member.is_padding()).find_map(|member| {
        let path: Vec<_> = member.name.split('.').collect();
        let is_field = path.len() == 1 + usize::from(member.outer_array.is_some());
        let field = record.field(path.last()?.trim_end_matches("[0]")).filter(|_| is_field)?;
        let offset = member.offset % record.size.max(1);
        (offset != field.offset).then(|| {
            format!(
                "`{}` is at byte {offset} in the block, and {} in the buffer",
                field.name, field.offset
            )
        })
    })
}

/// The block's last array must step through the buffer as the buffer's own rows do, or else leave
/// none of its numbers out.
fn misfit_stride(block: &Block, rows: &Rows, bytes: usize) -> Option<String> {
    let last = block.members.last()?;
    let (len, stride) = last.top_array().filter(|array| array.1 > 0)?;
    let is_in_array =
        |member: &&Member| member.name.split('[').next() == last.name.split('[').next();
    let members: Vec<_> = block.members.iter().filter(is_in_array).collect();
    let start = members[0].offset;
    if rows.row == Some(stride) || len > 0 && start > 0 {
        return None;
    }
    let mut is_read = vec![false; stride.min(4 * MOST_NUMBERS)];
    let in_first = |number: &Number| number.offset < start + stride;
    for number in
        members.iter().flat_map(|member| member.numbers(1).take_while(in_first).take(MOST_NUMBERS))
    {
        let size = number.member.gl_type.stored().size();
        // A `vec3` may leave out the last of four.
        let is_spare = number.lane == 2 && rows.row.is_some_and(|row| row.is_multiple_of(4 * size));
        let covered =
            is_read.iter_mut().skip(number.offset - start).take(size << u8::from(is_spare));
        covered.for_each(|byte| *byte = true);
    }
    let skips = (0..is_read.len()).any(|byte| !is_read[byte] && rows.at(start + byte).is_some());
    let in_step =
        rows.row.is_none_or(|row| row.is_multiple_of(stride) || stride.is_multiple_of(row));
    let is_whole = len > 0 || bytes.saturating_sub(start).is_multiple_of(stride);
    (skips || !in_step || !is_whole).then(|| {
        let row = rows.row.unwrap_or(rows.record);
        format!("the block's elements are {stride} bytes apart, and the buffer's {row}, in {bytes} bytes")
    })
}

pub(super) fn describe_block(block: &Block) -> String {
    let lines = block.members.iter().map(|member| {
        let mut line = format!("{} {}", member.gl_type, member.name);
        for (len, stride) in [member.outer_array, member.array].into_iter().flatten() {
            let times = if len == 0 { String::new() } else { format!("{len} times, ") };
            let _ = write!(line, " ({times}every {stride} bytes)");
        }
        (member.offset, line)
    });
    table("in the shader:".into(), lines)
}

pub(super) fn describe_buffer(resource: &Resource) -> String {
    let (element, rows) = (&resource.layout.element, Rows::of(resource));
    let (shape, stride) = (&resource.shape, rows.row.unwrap_or(rows.record));
    let title = format!("in the buffer, of shape {shape}, every {stride} bytes:");
    match element {
        DType::Struct(record) => {
            let line =
                |f: &crate::Field| (f.offset, format!("{} {}", f.dtype.opencl_name(), f.name));
            table(title, record.fields.iter().map(line))
        }
        _ => {
            let count = Some(stride / rows.record).filter(|&count| count > 1);
            let count = count.map_or_default(|count| format!(" x {count}"));
            table(title, [(0, element.opencl_name() + &count)].into_iter())
        }
    }
}

fn table(title: String, lines: impl ExactSizeIterator<Item = (usize, String)>) -> String {
    let more = if lines.len() > MOST_LINES { "\n   ..." } else { "" };
    let lines = lines.take(MOST_LINES).map(|(offset, line)| format!("\n{offset:6}  {line}"));
    title + &lines.collect::<String>() + more
}
