//! The kinds of host data that Rust can bind. The Python tests cover the loop notation.

use gpuloom::{Binding, ErrorKind, Result, Route, Runner, Scalar, Usage};
use ndarray::{Array2, ShapeBuilder, array, s};

fn build(runner: &mut Runner, usages: Vec<Usage>, body: &str) -> Result<()> {
    let signature = runner.configure_kernel("f", usages)?.signature().to_owned();
    let outer = "for (int p = 0; p < NPART; ++p; @outer)";
    runner.build_kernel(&format!("@kernel void f({signature}) {{ {outer} {{ {body} }} }}"), "f")
}

#[test]
fn matrices_in_either_order_are_multiplied_as_ndarray_does() -> Result<()> {
    let operator = array![[1.0, 2.0, 3.0], [0.5, -1.0, 4.0]];
    let u = Array2::from_shape_fn((3, 9), |(i, j)| (10 * i + j) as f64);
    let mut parts =
        [Array2::<f64>::zeros((2, 4)), Array2::zeros((2, 0)), Array2::zeros((2, 5).f())];
    let mut setup = Runner::define(&[4, 0, 5])?;
    setup.define_bindings([
        Binding::input("D").bind(operator.view()).to_matrix(),
        Binding::input("U").bind(&u),
        Binding::output("V").bind_parts(&mut parts).convert(Scalar::F32).align(64),
    ])?;
    let mut runner = setup.allocate_device()?;
    assert_eq!(runner.offsets("V")?, [0, 16, 16, 32]);
    let usages = vec![Usage::of("D"), Usage::of("U"), Usage::of("V").copy_back()];
    build(&mut runner, usages, "MATMUL_D(U_PART(p), V_PART(p), K[p]);")?;
    runner.execute_kernel("f")?;
    drop(runner);
    let product = |i: usize, e: usize| (0..3).map(|j| operator[[i, j]] * u[[j, e]]).sum::<f64>();
    let expected = Array2::from_shape_fn((2, 9), |(i, e)| product(i, e));
    assert_eq!(parts[0], expected.slice(s![.., ..4]));
    assert_eq!(parts[2], expected.slice(s![.., 4..]));
    Ok(())
}

#[test]
fn owned_vectors_are_updated_by_a_recorded_loop_with_an_exchange() -> Result<()> {
    let mut setup = Runner::define(&[2, 1])?;
    setup.define_bindings([
        Binding::in_out("U").bind_parts(vec![vec![1i32, 2], vec![3]]),
        Binding::scalar("step").value(10),
    ])?;
    let mut runner = setup.allocate_device()?;
    let body = "for (int e = 0; e < K[p]; ++e; @inner) U_PART(p)[e] += step;";
    build(&mut runner, vec![Usage::of("U"), Usage::of("step")], body)?;
    let there = Route { from_part: 0, from_indices: &[1], to_part: 1, to_indices: &[0] };
    let back = Route { from_part: 1, from_indices: &[0], to_part: 0, to_indices: &[1] };
    let swap = runner.define_exchange("U", "U", [there, back])?;
    let round = runner.record(|runner| runner.execute_kernel("f").and(runner.exchange(&swap)))?;
    runner.host_mut::<i32>("U", 0)?[0] = 5;
    runner.copy_to_device("U")?;
    round.run(&mut runner, 3)?;
    runner.copy_from_device("U")?;
    assert_eq!([runner.host::<i32>("U", 0)?, runner.host("U", 1)?], [&[35, 33][..], &[32]]);
    Ok(())
}

#[test]
fn a_shared_slice_is_never_copied_back() -> Result<()> {
    let values = [1.0f32, 2.0];
    let mut setup = Runner::define(&[2])?;
    setup.define_bindings([Binding::input("U").bind(&values[..])])?;
    let error = setup.allocate_device()?.copy_from_device("U").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Argument);
    assert!(error.to_string().contains("`U` is read-only"), "{error}");
    Ok(())
}
