//! Random first contents.

use super::json::Node;
use super::parameters;
use crate::data::threads::spread;
use crate::data::{Array, ArrayView, Conversion, Layout, Scalar, Shape};
use crate::error::{Error, Faults, Result};
use crate::plan::Params;
use rand::{RngExt, SeedableRng};

/// The numbers depend on the seed alone: each block of them has its own stretch of one sequence.
pub(super) fn random(name: &str, init: &Node, scalar: Scalar, shape: &Shape) -> Result<Array> {
    const BLOCK: usize = 1 << 16;
    let mut faults = Faults::default();
    let fields = init.fields("a random `init`", &["uniform", "normal", "seed"], &mut faults)?;
    faults.finish()?;
    let (pair, is_uniform) = match (fields.get("uniform"), fields.get("normal")) {
        (Some(pair), None) => (pair, true),
        (None, Some(pair)) if scalar.is_float() => (pair, false),
        (None, Some(pair)) => {
            return Err(pair.expected("`uniform`, since the buffer holds integers"));
        }
        _ => return Err(init.expected("either `uniform` or `normal`")),
    };
    let expected = || pair.expected(if is_uniform { "[low, high]" } else { "[mean, sigma]" });
    let [first, second] = pair.list()? else { return Err(expected()) };
    let (first, second) = (first.number()?, second.number()?);
    if !(first + second).is_finite() || second < if is_uniform { first } else { 0.0 } {
        return Err(expected());
    }
    let seed = match fields.get("seed") {
        Some(seed) => parameters::integer(seed, &Params::default())? as u64,
        None => bytemuck::pod_read_unaligned(&blake3::hash(name.as_bytes()).as_bytes()[..8]),
    };
    // Rounding to the buffer's type must not reach `high`.
    let highest = match scalar {
        Scalar::F64 => second.next_down(),
        Scalar::F32 => (second as f32).next_down().into(),
        Scalar::F16 => second - second.abs() / 1024.0,
        _ => second.ceil() - 1.0,
    };

    let mut array = Array::zeros(shape.clone(), scalar)?;
    let blocks = array.as_bytes_mut().chunks_mut(BLOCK * scalar.size()).enumerate();
    spread(blocks, |(index, block)| {
        let mut generator = rand_pcg::Pcg64::seed_from_u64(seed);
        generator.advance((index as u128) << 40);
        let draw = |_| match is_uniform {
            true => {
                let number =
                    (first + (second - first) * generator.random::<f64>()).min(highest).max(first);
                if scalar.is_float() { number } else { number.floor() }
            }
            false => first + second * generator.sample::<f64, _>(rand_distr::StandardNormal),
        };
        let numbers: Vec<f64> = (0..block.len() / scalar.size()).map(draw).collect();
        let view = ArrayView::from(&numbers);
        let layout = Layout::for_reading(view.dtype(), view.shape(), &scalar.into())?;
        Conversion::new(&layout, &view.strided).to_device(view.bytes, 0, block)
    })
    .map_err(|why| Error::pipeline(format!("can't fill `{name}`: {why}")).at(&init.span, ""))?;
    Ok(array)
}
