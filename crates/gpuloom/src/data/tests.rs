use super::*;
use crate::testing::seeded;
use half::f16;
use proptest::prelude::*;

fn to_device(view: &ArrayView, element: &DType, piece_limit: usize) -> Result<Vec<u8>, Mismatch> {
    let layout = Layout::new(view.dtype(), view.shape(), element)?;
    let conversion = Conversion::new(&layout, &view.strided);
    let (mut device, piece) =
        (vec![0xEE; conversion.device_bytes()], conversion.piece_bytes(piece_limit));
    for (i, part) in device.chunks_mut(piece).enumerate() {
        conversion.to_device(view.bytes, i * piece, part)?;
    }
    Ok(device)
}

fn convert<T: Element, D: Element>(values: &[T]) -> Result<Vec<D>, Mismatch> {
    to_device(&values.into(), &D::dtype(), 1 << 20)
        .map(|bytes| bytemuck::pod_collect_to_vec(&bytes))
}

#[test]
fn values_are_rounded_to_nearest_or_refused() {
    assert_eq!(
        convert(&[0.1f64, f64::INFINITY, -3.4e38]),
        Ok(vec![0.1f32, f32::INFINITY, -3.4e38])
    );
    assert_eq!(
        convert(&[(1u64 << 60) + (1 << 36) + 1]),
        Ok(vec![((1u64 << 60) + (1 << 37)) as f32])
    );
    assert_eq!(convert(&[-128i64, 127]), Ok(vec![-128i8, 127]));
    let refusal = |result: Result<(), Mismatch>| result.unwrap_err();
    assert_eq!(
        refusal(convert::<f64, f32>(&[1.0, 1e39]).map(drop)),
        "the value 1e39 doesn't fit float32"
    );
    assert_eq!(refusal(convert::<i32, u64>(&[1, -1]).map(drop)), "the value -1 doesn't fit uint64");
    assert_eq!(
        refusal(convert::<u32, f16>(&[65_520]).map(drop)),
        "the value 65520 doesn't fit float16"
    );
    assert!(refusal(convert::<f32, i32>(&[1.0]).map(drop)).contains("float32 values"));
}

#[test]
fn a_double_becomes_the_nearest_half_without_rounding_twice() {
    for bits in (0..0x7bff).step_by(7) {
        let (below, above) = (f16::from_bits(bits), f16::from_bits(bits + 1));
        let middle = (below.to_f64() + above.to_f64()) / 2.0;
        let even = if bits % 2 == 0 { below } else { above };
        let inputs = [middle.next_down(), middle, middle.next_up(), -middle.next_up()];
        assert_eq!(convert(&inputs), Ok(vec![below, even, above, -above]));
    }
}

#[test]
fn a_scalar_fits_or_is_refused() {
    let encode =
        |value: Value, scalar: Scalar| value.encode(&scalar.into()).map(|bytes| bytes.to_vec());
    assert_eq!(encode(3.into(), Scalar::F32).unwrap(), 3f32.to_ne_bytes());
    assert_eq!(encode(3.0.into(), Scalar::I16).unwrap(), 3i16.to_ne_bytes());
    assert_eq!(encode(u64::MAX.into(), Scalar::U64).unwrap(), [0xFF; 8]);
    let refused = [
        (Value::from(2.5), Scalar::I32),
        (Value::from(1i64 << 31), Scalar::I32),
        (Value::from(-1), Scalar::U32),
        (Value::from(2f64.powi(63)), Scalar::I64),
        (Value::from(f64::NAN), Scalar::I32),
        (Value::Int(1 << 64), Scalar::U64),
        (Value::from(1e39), Scalar::F32),
        (Value::from([1.0]), Scalar::F32),
    ];
    for (value, scalar) in refused {
        assert!(encode(value.clone(), scalar).is_err(), "{value} as {scalar:?}");
    }
}

/// An array of `i32` with any order of axes, any steps and either byte order.
#[derive(Debug, Clone)]
struct Scattered {
    bytes: Vec<u8>,
    strided: Strided,
    /// In logical order.
    values: Vec<i32>,
}

fn scattered() -> impl Strategy<Value = Scattered> {
    let lens = prop::sample::select(&[1usize, 2, 3, 4, 9, 70][..]);
    let axis = (lens, prop::sample::select(&[1isize, 1, 1, 2, -1, -3][..]), any::<u8>());
    (prop::collection::vec(axis, 1..4), any::<bool>(), 0..4usize).prop_map(
        |(axes, swapped, misalign)| {
            let mut order: Vec<_> = (0..axes.len()).collect();
            order.sort_by_key(|&axis| axes[axis].2);
            let (mut strides, mut span, mut origin) = (vec![0; axes.len()], 4, misalign);
            for axis in order {
                let (len, step, _) = axes[axis];
                strides[axis] = span as isize * step;
                origin += if step < 0 { (len - 1) * strides[axis].unsigned_abs() } else { 0 };
                span *= len * step.unsigned_abs();
            }
            let mut offsets = vec![origin];
            for (&(len, ..), stride) in axes.iter().zip(&strides) {
                let along = |start: usize| {
                    (0..len).map(move |i| start.wrapping_add_signed(i as isize * stride))
                };
                offsets = offsets.into_iter().flat_map(along).collect();
            }
            let values: Vec<i32> = (0..offsets.len() as i32).map(|i| 3 * i - 1000).collect();
            let mut bytes = vec![0; span + misalign];
            for (offset, value) in offsets.iter().zip(&values) {
                let stored = if swapped { value.swap_bytes() } else { *value };
                bytes[*offset..][..4].copy_from_slice(&stored.to_ne_bytes());
            }
            let (dtype, shape) =
                (DType::from_numpy_kind('i', 4, swapped).unwrap(), axes.iter().map(|a| a.0));
            let strided =
                ArrayView::strided(&bytes, origin, dtype, Shape(shape.collect()), &strides)
                    .unwrap()
                    .strided;
            Scattered { bytes, strided, values }
        },
    )
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_array_arrives_in_logical_order_and_returns_to_its_place(
        array in scattered(),
        scalar in prop::sample::select(&[Scalar::I32, Scalar::F32, Scalar::F64, Scalar::I64][..]),
        as_vectors in any::<bool>(),
        piece_limit in prop::sample::select(&[40usize, 1000, 1 << 20][..]),
    ) {
        let view = ArrayView { bytes: &array.bytes, strided: array.strided.clone() };
        let lanes = match view.shape()[..] {
            [_, .., 3] | [.., 2] | [.., 4] if as_vectors => view.shape()[view.shape().len() - 1],
            _ => 1,
        };
        let element = if lanes > 1 { DType::Vector(scalar, lanes) } else { scalar.into() };
        let padded = array.values.chunks(lanes).flat_map(|row| row.iter().chain(&[0][..usize::from(lanes == 3)]));
        let expected: Vec<u8> = padded.flat_map(|&value| match scalar {
            Scalar::I32 => value.to_ne_bytes().to_vec(),
            Scalar::F32 => (value as f32).to_ne_bytes().to_vec(),
            Scalar::F64 => f64::from(value).to_ne_bytes().to_vec(),
            _ => i64::from(value).to_ne_bytes().to_vec(),
        }).collect();
        prop_assert!(to_device(&view, &element, piece_limit).unwrap() == expected);

        let layout = Layout::new(view.dtype(), view.shape(), &element).unwrap();
        let mut returned = vec![0; array.bytes.len()];
        Conversion::new(&layout, &view.strided).to_host_threaded(&expected, &mut returned).unwrap();
        prop_assert!(returned == array.bytes);
    }
}

/// Of numbers in the other byte order.
fn swapped(values: &[f32], shape: impl Into<Shape>) -> Array {
    let mut array = Array::zeros(shape, DType::from_numpy_kind('f', 4, true).unwrap()).unwrap();
    let words = Vec::from_iter(values.iter().map(|value| value.to_bits().swap_bytes()));
    array.as_bytes_mut().copy_from_slice(bytemuck::cast_slice(&words));
    array
}

#[test]
fn a_vector_gets_every_number_of_an_array() {
    let parts = [1f32, 2.0, 3.0, 4.0];
    let mut complex = Array::zeros(2, DType::Complex(Scalar::F32)).unwrap();
    complex.as_bytes_mut().copy_from_slice(bytemuck::cast_slice(&parts));
    assert_eq!(complex.to_vec::<f32>().unwrap(), parts);
    assert_eq!(complex.to_vec::<[f64; 2]>().unwrap(), [[1.0, 2.0], [3.0, 4.0]]);
}

#[test]
fn an_array_in_the_other_byte_order_keeps_its_values() {
    let (folder, values) = (tempfile::tempdir().unwrap(), [0.0, 0.2, 1.0]);
    let (array, path) = (|| swapped(&values, (1, 3)), folder.path().join("a.npz"));
    assert_eq!(array().to_vec::<f32>().unwrap(), values);
    files::write_npz(&path, [("a", &array())]).unwrap();
    assert_eq!(files::read_npz(&path).unwrap()["a"].as_slice::<f32>().unwrap(), values);
    let png = files::encode_png(array(), files::RowZero::Top).unwrap();
    assert_eq!(image::load_from_memory(&png).unwrap().as_bytes(), [0, 51, 255]);
}

#[test]
fn a_picture_too_wide_for_its_format_is_refused_beforehand() {
    let folder = tempfile::tempdir().unwrap();
    let check = |name, width: usize| {
        files::check_writable(folder.path().join(name), &(1, width).into(), &DType::BYTE).is_ok()
    };
    assert_eq!(["a.jpg", "a.gif", "a.png"].map(|name| check(name, 65_536)), [false, false, true]);
    assert!(check("a.jpg", 65_535));
}
