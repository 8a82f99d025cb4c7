//! NumPy's `.npy` format.

use crate::data::{Array, ArrayView, DType, Field, Shape, StructType};
use npyz::{Endianness, NpyHeader, Order, TypeChar};
use std::io::{self, Read, Write};
use std::ops::Range;

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_NESTING: i32 = 16;

/// `file` has `len` bytes.
pub fn read(mut file: impl Read, len: u64) -> io::Result<Array> {
    let mut start = Vec::new();
    (&mut file).take(MAX_HEADER_BYTES).read_to_end(&mut start)?;
    let text = check_header(&start)?;
    blank_long_suffixes(&mut start[text]);
    let mut rest = &start[..];
    let header = NpyHeader::from_reader(&mut rest)?;
    let (present, file) = (len.saturating_sub((start.len() - rest.len()) as u64), rest.chain(file));

    let dtype = dtype_of(&header.dtype())?;
    let mut shape = Shape(header.shape().iter().map(|&len| len as usize).collect());
    if header.order() == Order::C && dtype.is_native() {
        return super::read_rest(file, present, shape, dtype);
    }
    if header.order() == Order::Fortran {
        shape.0.reverse();
    }
    let stored = super::read_rest(file, present, shape, dtype)?;
    let view = ArrayView::from(&stored);
    let view = if header.order() == Order::Fortran { view.transposed() } else { view };
    Array::copy_of(view).map_err(io::Error::other)
}

/// Python 2 wrote a shape as `(2L, 3L)`, and NumPy still reads that.
fn blank_long_suffixes(header: &mut [u8]) {
    for at in 2..header.len() {
        if matches!(header[at - 2..=at], [b'0'..=b'9', b'L', b',' | b')']) {
            header[at - 1] = b' ';
        }
    }
}

/// Where the header's text is. Refuses what its parser would overflow on: deep nesting and absurd
/// sizes.
fn check_header(start: &[u8]) -> io::Result<Range<usize>> {
    let refuse = |why: &str| Err(io::Error::other(why));
    let (length, text) = match start.strip_prefix(MAGIC) {
        Some([1, _, a, b, text @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]), text),
        Some([2 | 3, _, a, b, c, d, text @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), text),
        _ => return refuse("it is not a .npy file"),
    };
    let before = start.len() - text.len();
    let Some(text) = text.get(..length as usize) else {
        return refuse("its header is cut short, or longer than 1 MiB");
    };
    let mut depth = 0;
    for byte in text {
        depth += i32::from(b"([{".contains(byte)) - i32::from(b")]}".contains(byte));
        if depth > MAX_NESTING {
            return refuse("its header nests too deeply");
        }
    }
    let text = String::from_utf8_lossy(text);
    let shape = text.rsplit("shape").next().unwrap_or_default().split(')').next();
    let lens = shape.unwrap_or_default().split(|c: char| !c.is_ascii_digit());
    let count: f64 = lens.filter_map(|len| len.parse::<f64>().ok()).map(|n| n.max(1.0)).product();
    if count > 1e18 {
        return refuse("its shape is impossibly large");
    }
    Ok(before..before + length as usize)
}

fn dtype_of(stored: &npyz::DType) -> io::Result<DType> {
    let unsupported = || io::Error::other(format!("kernels have no type like {}", stored.descr()));
    // Bounds the memory that describing one element takes.
    let size = |dtype: &npyz::DType| dtype.num_bytes().filter(|&n| n < 1 << 24);
    size(stored).ok_or_else(unsupported)?;
    match stored {
        npyz::DType::Plain(plain) => {
            let kind = plain.type_char().to_str().chars().next().unwrap_or_default();
            let swapped = plain.endianness() != Endianness::of_machine();
            DType::from_numpy_kind(kind, plain.size_field() as usize, swapped)
                .ok_or_else(unsupported)
        }
        npyz::DType::Array(count, inner) => {
            Ok(DType::Array(dtype_of(inner)?.into(), *count as usize))
        }
        npyz::DType::Record(members) => {
            let (mut fields, mut offset) = (Vec::new(), 0);
            for npyz::Field { name, dtype } in members {
                let is_gap =
                    matches!(dtype, npyz::DType::Plain(p) if p.type_char() == TypeChar::RawData);
                if !is_gap {
                    fields.push(Field { name: name.clone(), offset, dtype: dtype_of(dtype)? });
                }
                offset += size(dtype).ok_or_else(unsupported)?;
            }
            Ok(DType::Struct(StructType { name: String::new(), size: offset, fields }.into()))
        }
    }
}

pub fn write(out: &mut dyn Write, array: &Array) -> io::Result<()> {
    if !array.dtype().is_native() {
        return write(out, &Array::copy_of(array).map_err(io::Error::other)?);
    }
    let (descr, shape) = (describe(&array.dtype().for_host()), array.shape());
    let mut header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}");
    // Version 1 has a 16-bit length and ASCII names; version 3 lifts both limits.
    let (version, length_bytes) =
        if header.is_ascii() && header.len() < 65_000 { (1, 2) } else { (3, 4) };
    let before = MAGIC.len() + 2 + length_bytes;
    let padded = (before + header.len() + 1).next_multiple_of(64) - before;
    header += &" ".repeat(padded - header.len() - 1);
    header.push('\n');
    let length = (padded as u32).to_le_bytes();
    out.write_all(&[MAGIC, &[version, 0], &length[..length_bytes], header.as_bytes()].concat())?;
    out.write_all(array.as_bytes())
}

fn describe(dtype: &DType) -> String {
    let order = Endianness::of_machine().to_str();
    match dtype {
        DType::Scalar(scalar) if scalar.size() == 1 => format!("'|{}1'", scalar.kind()),
        DType::Scalar(scalar) => format!("'{order}{}{}'", scalar.kind(), scalar.size()),
        DType::Complex(_) => format!("'{order}c{}'", dtype.size()),
        DType::Swapped(inner) => describe(inner),
        DType::Vector(..) | DType::Array(..) => {
            let (shape, inner) = Shape::default().absorb(dtype.clone());
            format!("{}, {shape}", describe(&inner))
        }
        DType::Struct(outer) => {
            let (mut members, mut end) = (Vec::new(), 0);
            let gap = |bytes| (bytes > 0).then(|| format!("('', '|V{bytes}')"));
            let mut fields: Vec<_> = outer.fields.iter().collect();
            fields.sort_by_key(|field| (field.offset, std::cmp::Reverse(field.dtype.size())));
            for field in fields {
                // The format has no unions: the largest member stands for the others.
                if field.offset >= end {
                    members.extend(gap(field.offset - end));
                    members.push(format!("({:?}, {})", field.name, describe(&field.dtype)));
                    end = field.offset + field.dtype.size();
                }
            }
            members.extend(gap(outer.size - end));
            format!("[{}]", members.join(", "))
        }
    }
}
