use super::*;
use crate::testing::seeded;
use crate::{ArrayView, DType, ErrorKind, Scalar};
use proptest::prelude::*;

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_comparison_is_that_of_a_plain_loop(
        (rows, columns) in prop_oneof![(1..9usize, 1..9usize), (90..700usize, 90..700usize)],
        changes in prop::collection::vec((any::<prop::sample::Index>(), -9..0i32), 0..20),
    ) {
        // The expected numbers lie column by column.
        let stored = Vec::from_iter((0..rows * columns).map(|i| f64::from((i % 1013) as f32 / 8.0 - 3.0)));
        let expected = Vec::from_iter((0..stored.len()).map(|i| stored[i % columns * rows + i / columns]));
        let mut actual = Vec::from_iter(expected.iter().map(|&x| x as f32));
        changes.iter().for_each(|(place, power)| *place.get_mut(&mut actual) += 4f32.powi(*power));
        let views = (ArrayView::new(&actual, (rows, columns))?, ArrayView::new(&stored, (columns, rows))?);
        let report = compare(views.0, views.1.transposed(), Tolerance::default())?;

        let apart = |i: usize| (f64::from(actual[i]) - expected[i]).abs();
        let excess = |i: usize| apart(i) / (1e-8 + 1e-5 * expected[i].abs());
        let all = || 0..actual.len();
        let worst = all().rev().max_by(|&a, &b| excess(a).total_cmp(&excess(b))).unwrap();
        let relative = all().filter(|&i| expected[i] != 0.0).map(|i| apart(i) / expected[i].abs());
        prop_assert_eq!(report.mismatches, all().filter(|&i| excess(i) > 1.0).count() as u64);
        prop_assert_eq!(report.max_abs, all().map(apart).fold(0.0, f64::max));
        prop_assert_eq!(report.max_rel, relative.fold(0.0, f64::max));
        prop_assert_eq!(&report.worst_index[..], &[worst / columns, worst % columns]);
    }

    #[test]
    fn any_numbers_can_be_plotted(values in prop::collection::vec(prop::num::f64::ANY, 0..60), is_map: bool) {
        let (count, side) = (values.len() / 2, if is_map { 5 } else { 1 });
        let view = |start| ArrayView::new(&values[start..][..count / side * side], (count / side, side));
        prop_assert!(compare(view(0)?, view(count)?, Tolerance::default())?.svg()?.contains("</svg>"));
    }
}

#[test]
fn nan_matches_nothing_and_an_infinity_only_itself() {
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    let report = compare(
        &[inf, nan, 1.0, inf, -inf, 1.0],
        &[inf, nan, inf, 1.0, inf, nan],
        Tolerance::default(),
    )
    .unwrap();
    assert_eq!((report.mismatches, report.max_abs, &report.worst_index[..]), (5, inf, &[1][..]));
    assert_eq!(report.require().unwrap_err().kind(), ErrorKind::Mismatch);
}

#[test]
fn whole_numbers_and_last_places_are_counted_exactly() {
    let exact = Tolerance { rtol: 0.0, atol: 0.0 };
    let report = compare(&[u64::MAX - 3, 1], &[u64::MAX, 2], exact).unwrap();
    assert_eq!((report.mismatches, report.max_ulp, &report.worst_index[..]), (2, 3, &[0][..]));
    let tiny = f32::from_bits(2);
    assert_eq!(compare(&[1f32.next_up(), -tiny], &[1f32, tiny], exact).unwrap().max_ulp, 4);
}

#[test]
fn a_derivative_is_checked_on_uneven_samples() {
    let x = Vec::from_iter((0..60).map(|i| 1.0 + (f64::from(i) / 30.0).powf(1.3)));
    let (f, mut df): (Vec<_>, Vec<_>) =
        x.iter().map(|x| (x.sin() * x, x.cos() * x + x.sin())).unzip();
    assert!(check_derivative(&x, &f, &df, None, None).unwrap().max_abs < 1e-5);
    df[17] *= 1.02;
    let report = check_derivative(&x, &f, &df, None, None).unwrap();
    assert_eq!((report.mismatches, &report.worst_index[..]), (1, &[17][..]));
    assert!(check_derivative(&[0.0, 1.0, 1.0], &[0.0; 3], &[0.0; 3], None, None).is_err());
}

#[test]
fn a_derivative_is_of_real_numbers_at_finite_places() {
    let (x, ones) = ([0.0, 1.0], [1.0; 2]);
    let complex = crate::Array::zeros(2, DType::Complex(Scalar::F64)).unwrap();
    assert!(check_derivative(&x, &complex, &ones, None, None).is_err());
    assert!(check_derivative(&[0.0, f64::INFINITY], &x, &ones, None, None).is_err());
}

#[test]
fn fields_are_paired_by_name_at_any_depth() {
    let record = |fields: &[(&str, DType)]| {
        let field = |(i, (name, dtype)): (usize, &(&str, DType))| crate::Field {
            name: name.to_string(),
            offset: 4 * i,
            dtype: dtype.clone(),
        };
        let size = fields.iter().map(|field| field.1.size()).sum();
        let fields = fields.iter().enumerate().map(field).collect();
        DType::Struct(crate::StructType { name: String::new(), size, fields }.into())
    };
    let nested = |names: [&str; 3], values: &'static [i32; 6]| {
        let inner = record(&names.map(|name| (name, Scalar::I32.into())));
        let outer = record(&[("pair", DType::Array(inner.into(), 2))]);
        ArrayView::strided(bytemuck::cast_slice(values), 0, outer, 1, &[24]).unwrap()
    };
    let against = |names, values| {
        compare(
            nested(["a", "b", "pad"], &[1, 2, 7, 3, 4, 7]),
            nested(names, values),
            <_>::default(),
        )
    };
    assert!(against(["b", "a", "pad"], &[2, 1, 0, 4, 3, 0]).unwrap().ok);
    assert_eq!(against(["b", "a", "pad"], &[1, 2, 7, 3, 4, 7]).unwrap().max_abs, 1.0);
    assert!(against(["a", "c", "pad"], &[1, 2, 7, 3, 4, 7]).is_err());
}

#[test]
fn differences_at_the_limits_of_a_float_can_be_plotted() {
    let (least, most) = (f64::from_bits(1), f64::MAX);
    for ends in
        [[0.0, least], [least, 2.0 * least], [most; 2], [0.6 * most, most], [1e300, f64::NAN]]
    {
        for shape in [(1, 30), (5, 6)] {
            let (actual, zeros) = (ends.repeat(15), [0.0; 30]);
            let [a, e] = [&actual[..], &zeros].map(|values| ArrayView::new(values, shape).unwrap());
            let report = compare(a, e, Tolerance::default()).unwrap();
            assert!(report.svg().unwrap().contains("</svg>"), "{ends:?}");
        }
    }
}
