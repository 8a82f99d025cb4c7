//! The kernels and shaders with which checked mode looks through a resource, on its device.

use super::link::Link;
use crate::backend::{Guard, Memory, gl};
use crate::data::{DType, Leaf, Scalar, threads};
use crate::error::{Error, Result};
use crate::plan::{Call, Command, Driver, Grid, Kernel};
use crate::source::glsl::Stage;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

const GROUP_ITEMS: usize = 64;
/// Of what one scan reports.
pub(super) const REPORT_BYTES: usize = 16;

/// What to look through.
pub(super) struct Subject<'a> {
    pub memory: &'a Memory,
    pub bytes: usize,
    /// Of a buffer's elements; `None` if no NaN is looked for. A texture's is `float`.
    pub element: Option<DType>,
    pub is_texture: bool,
}

/// The first place of each kind: bytes into a zone, and a number of records.
#[derive(Default)]
pub(super) struct Finding {
    pub before: Option<usize>,
    pub after: Option<usize>,
    pub nan: Option<usize>,
}

impl Finding {
    pub fn read([before, after, nan, _]: [u32; 4]) -> Finding {
        let place = |note: u32| (note != 0).then_some(!note as usize);
        Finding { before: place(before), after: place(after), nan: place(nan) }
    }
}

/// Built once for each kind of element.
#[derive(Default)]
pub(super) struct Scans {
    kernels: FxHashMap<String, Arc<Kernel>>,
    shaders: FxHashMap<String, gl::Program>,
}

/// What a scan takes at a time: a number if an element is nothing but numbers of one type.
pub(super) fn record_of(element: &DType) -> DType {
    match element.leaves()[..] {
        ref all @ [first, ..]
            if all.iter().all(|leaf| leaf.scalar == first.scalar)
                && all.len() * first.scalar.size() == element.size() =>
        {
            first.scalar.into()
        }
        _ => element.clone(),
    }
}

/// Statements that return whether the record at byte `at` holds a NaN. A union's bytes may be anything.
fn nan_test(record: &DType) -> String {
    let mut leaves = record.leaves();
    leaves.sort_by_key(|leaf| leaf.offset);
    let (mut end, mut floats) = (0, Vec::<Leaf>::new());
    for (index, leaf) in leaves.iter().enumerate() {
        let own_end = leaf.offset + leaf.scalar.size();
        let is_alone =
            leaf.offset >= end && leaves.get(index + 1).is_none_or(|next| next.offset >= own_end);
        floats.extend(Some(leaf).filter(|leaf| is_alone && leaf.scalar.is_float()));
        end = end.max(own_end);
    }
    let test = |run: &[Leaf]| {
        let (Leaf { offset, scalar, .. }, count) = (run[0], run.len());
        let at = format!("at + {offset}u + n * {}u", scalar.size());
        let is_nan = match scalar {
            Scalar::F16 => format!("(BYTE({at}) | (BYTE({at} + 1u) & 0x7fu) << 8) > 0x7c00u"),
            Scalar::F32 => format!("(WORD({at}) & 0x7fffffffu) > 0x7f800000u"),
            _ => format!("((WORD({at} + 4u) & 0x7fffffffu) | min(WORD({at}), 1u)) > 0x7ff00000u"),
        };
        format!("for (uint n = 0u; n < {count}u; n++) found |= {is_nan} ? 1u : 0u;\n")
    };
    let runs =
        floats.chunk_by(|a, b| a.scalar == b.scalar && a.offset + a.scalar.size() == b.offset);
    format!("uint found = 0u;\n{}return found != 0u;", runs.map(test).collect::<String>())
}

fn kernel_text(record: &DType, is_cpu: bool) -> String {
    let is_aligned =
        record.size().is_multiple_of(4) && record.leaves().iter().all(|leaf| leaf.offset % 4 == 0);
    let word = if is_aligned {
        "*(global const uint *)(data + (at))"
    } else {
        "as_uint(vload4(0, data + (at)))"
    };
    let each = match is_cpu {
        true => "i = count * item / items, last = count * (item + 1) / items; i < last; i++",
        false => "i = item; i < count; i += items",
    };
    format!(
        "#define ZONE {}ul
#define EACH(i, count) for (ulong {each})
#define BYTE(at) (uint)data[at]
#define WORD(at) {word}
#define NARROW(i) (uint)min(i, 0xfffffffeul)
#define NOTE(slot, value) atomic_max(report + 4 * number + slot, value)
#define IS_NAN(i) is_nan(data, start + i * {}ul)
static inline bool is_nan(global const uchar *data, ulong at) {{\n{}\n}}
kernel void gpuloom_scan(global uint *report, global const uchar *data, ulong number, ulong start, ulong bytes, ulong records, ulong wide_byte) {{
const ulong item = get_global_id(0), items = get_global_size(0);
const uint byte = wide_byte;\n{}}}",
        Guard::BYTES,
        record.size(),
        nan_test(record),
        include_str!("scan.cl")
    )
}

/// For a texture, given no `record`.
fn shader_text(record: Option<&DType>) -> String {
    let subject = match record {
        Some(record) => format!(
            "layout(std430) readonly buffer Subject {{ uint words[]; }};
#define WORD(at) words[(at) / 4u]
#define BYTE(at) (WORD(at) >> (at) % 4u * 8u & 0xffu)
bool is_nan(uint i) {{ uint at = i * {}u;\n{}\n}}",
            record.size(),
            nan_test(record)
        ),
        None => "uniform sampler2D subject;
#define BYTE(at) 0u
bool is_nan(uint i) {
uint width = textureSize(subject, 0).x;
uvec4 bits = floatBitsToUint(texelFetch(subject, ivec2(i % width, i / width), 0));
return any(greaterThan(bits & 0x7fffffffu, uvec4(0x7f800000u)));\n}"
            .into(),
    };
    format!(
        "#version 430
layout(local_size_x = {GROUP_ITEMS}) in;
layout(std430) buffer Report {{ uint report[]; }};
layout(location = 0) uniform uvec4 numbers;\n{subject}
#define ZONE {}u
#define EACH(i, count) for (uint i = gl_GlobalInvocationID.x; i < count; i += gl_NumWorkGroups.x * {GROUP_ITEMS}u)
#define NARROW(i) i
#define NOTE(slot, value) atomicMax(report[4u * numbers.x + slot], value)
#define IS_NAN(i) is_nan(i)
void main() {{
uint start = 0u, bytes = numbers.y, records = numbers.z, byte = numbers.w;\n{}}}",
        Guard::BYTES,
        include_str!("scan.cl")
    )
}

impl Scans {
    /// Queues a scan, whose finding is number `number` of `report`.
    pub fn queue(
        &mut self,
        link: &Link,
        graphics: Option<&gl::Graphics>,
        subject: &Subject,
        report: &Memory,
        number: usize,
    ) -> Result<()> {
        let record = subject.element.as_ref().map_or(DType::BYTE, record_of);
        let records = match gl::Texture::of(subject.memory).ok().filter(|_| subject.is_texture) {
            Some(texture) => texture.format.size.iter().product(),
            None if record.leaves().iter().any(|leaf| leaf.scalar.is_float()) => {
                subject.bytes / record.size()
            }
            None => 0,
        };
        let (guard, (whole, start)) = (subject.memory.guard.as_deref(), subject.memory.whole());
        let (bytes, byte) = guard.map_or((0, 0), |guard| (guard.contents, guard.byte.into()));
        let groups = (records / (16 * GROUP_ITEMS)).clamp(4, 1 << 15);
        if let (Driver::OpenGl, Some(graphics)) = (link.driver, graphics) {
            let shader = self.shader(graphics, (!subject.is_texture).then_some(&record))?;
            link.timeline.advance(1);
            let numbers = [number, bytes, records, byte].map(|number| number as u32);
            return gl::scan(graphics, shader, [report, whole], numbers, groups as u32);
        }
        let is_cpu = link.device.is_cpu() || link.device.is_oclgrind();
        let grid = match is_cpu {
            true => Grid::new((subject.bytes >> 18).clamp(1, threads::workers())).local(1),
            false => Grid::new(groups * GROUP_ITEMS).local(GROUP_ITEMS),
        };
        let (kernel, numbers) =
            (self.kernel(link, &record, is_cpu)?, [number, start, bytes, records, byte]);
        let call = Call::on_numbered_buffers(kernel, link.driver, &grid, 2, &numbers)?;
        link.submit(&[Command::Launch(call)], &[report, whole], false).map(drop)
    }

    fn kernel(&mut self, link: &Link, record: &DType, is_cpu: bool) -> Result<&Arc<Kernel>> {
        Ok(match self.kernels.entry(format!("{record:?}")) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                place.insert(link.own_kernels(&kernel_text(record, is_cpu))?.remove(0))
            }
        })
    }

    fn shader(&mut self, graphics: &gl::Graphics, record: Option<&DType>) -> Result<&gl::Program> {
        Ok(match self.shaders.entry(format!("{record:?}")) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let built = gl::Program::build(
                    graphics,
                    &[(Stage::Compute, shader_text(record))],
                    &[],
                    &[],
                );
                let why = |log| {
                    Error::device(format!("checked mode needs OpenGL 4.3 for shaders: {log}"))
                };
                place.insert(
                    built.map_err(|error| why(error.to_string()))?.map_err(|(_, log)| why(log))?.0,
                )
            }
        })
    }
}
