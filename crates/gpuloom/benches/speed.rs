//! The Rust side of `./dev bench`. `speed ROW SIZE` checks one row's result, times it, and prints
//! the median in seconds. It is run in `bench/gl`, where its pipelines are.

use gpuloom::{
    Array, ArrayView, Binding, DeviceKind, OutputBuffer, ParallelTask, Pipeline, Result, Runner,
    Scalar, TaskOptions, Usage, Workspace, args,
};
use std::time::{Duration, Instant};

const KERNELS: &str = include_str!("../../../bench/kernels.cl");
const PLAIN: &str = include_str!("../../../bench/plain.cl");
const GRADIENT: &str = include_str!("../../../bench/gradient.okl");
const ITEMS: usize = 4096;
const DT: f32 = 0.01;

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [row, size] = &words[..] else {
        eprintln!("run `./dev bench` instead");
        return Ok(());
    };
    let size = size.parse().expect("the size is a number");
    let seconds = match row.as_str() {
        "step_loop" => steps(size, "drift", true),
        "step_loop_counted" => steps(size, "timed_drift", true),
        "eager_launch" => steps(size, "drift", false),
        "one_call" => one_call(size),
        "convert_upload" => convert_upload(size),
        "gl_stencil" => gl_stencil(size),
        "cl_to_gl" => cl_to_gl(size),
        "dg_f64" => gradient(size, Scalar::F64),
        "dg_f32" => gradient(size, Scalar::F32),
        "rebuild" => rebuild(size),
        _ => plain_kernel(row.strip_prefix("kernel_").expect("there is no such row"), size),
    };
    println!("{}", seconds?);
    Ok(())
}

/// As `median_time` in `bench/jobs.py`.
fn median_time(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    work()?;
    let (started, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || started.elapsed() < Duration::from_millis(500) {
        let start = Instant::now();
        work()?;
        times.push(start.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// As `settle` in `bench/jobs.py`.
fn settle(ws: &mut Workspace, work: impl Fn(&mut Workspace) -> Result<()>) -> Result<()> {
    let (started, seconds) =
        (Instant::now(), if ws.device()?.kind == DeviceKind::Gpu { 3 } else { 20 });
    while started.elapsed().as_secs() < seconds {
        work(ws)?;
    }
    Ok(())
}

/// The Python side checks these kernels against NumPy, and this one against their first launch.
fn plain_kernel(name: &str, size: usize) -> Result<f64> {
    let (items, len) = match name {
        "nbody" | "convolve" => (vec![size], if name == "nbody" { 4 * size } else { size + 8 }),
        "stencil_3d" => (vec![size; 3], size.pow(3)),
        _ => (vec![size; 2], size * size),
    };
    let (mut ws, values) =
        (Workspace::new()?, Vec::from_iter((0..len).map(|i| (i % 1009) as f32 / 1009.0)));
    let program = ws.load(PLAIN)?;
    let buffers =
        Vec::from_iter(program.kernel(name)?.params.iter().filter(|param| param.takes_buffer()));
    buffers.iter().try_for_each(|param| ws.set(&param.name, &values))?;
    [("w", size), ("h", size), ("n", size), ("radius", 3), ("width", 9)]
        .into_iter()
        .for_each(|(name, value)| _ = ws.params.set(name, value));
    ws.params.set("softening", 0.01);
    let launch = |ws: &mut Workspace, times| {
        (0..times).try_for_each(|_| ws.launch(name, &items[..], args![]).map(drop)).and(ws.finish())
    };
    let output = &buffers[buffers.len() - 1].name;
    let first = launch(&mut ws, 1).and_then(|()| ws.download(output))?;
    settle(&mut ws, |ws| launch(ws, 20))?;
    ws.upload(output, &values, 0).and(launch(&mut ws, 1))?;
    assert!(ws.download(output)?.as_slice::<f32>()? == first.as_slice::<f32>()?);
    median_time(|| launch(&mut ws, 20))
}

fn steps(count: usize, last_kernel: &str, is_recorded: bool) -> Result<f64> {
    let mut x: Vec<f64> = (0..ITEMS).map(|i| (0.1 * i as f64).sin()).collect();
    let mut ws = Workspace::new()?;
    ws.load(KERNELS)?;
    ws.set("x", &x)?;
    ws.create_buffer("v", ITEMS, Scalar::F32)?;
    ws.create_buffer("force", ITEMS, Scalar::F32)?;
    ws.params.set("dt", DT);
    let step = |ws: &mut Workspace| {
        ["pull", "kick", last_kernel]
            .iter()
            .try_for_each(|kernel| ws.launch(kernel, ITEMS, args![]).map(drop))
    };
    let recorded = ws.record(step)?;
    let run = |ws: &mut Workspace| {
        match is_recorded {
            true => drop(recorded.run(ws, count as u64)?),
            false => (0..count).try_for_each(|_| step(ws))?,
        }
        ws.finish()
    };

    run(&mut ws)?;
    let mut v = vec![0.0; ITEMS];
    for _ in 0..count {
        (0..ITEMS).for_each(|i| {
            v[i] += f64::from(DT) * (x[(i + 1) % ITEMS] + x[(i + ITEMS - 1) % ITEMS] - 2.0 * x[i])
        });
        (0..ITEMS).for_each(|i| x[i] += f64::from(DT) * v[i]);
    }
    assert!(ws.download("x")?.as_slice::<f64>()?.iter().zip(&x).all(|(a, b)| (a - b).abs() < 1e-3));
    if is_recorded {
        settle(&mut ws, run)?;
    }
    median_time(|| run(&mut ws))
}

fn one_call(n: usize) -> Result<f64> {
    let [x, y] = [1000, 7].map(|period| (0..n).map(|i| (i % period) as f32).collect::<Vec<_>>());
    let task = ParallelTask::with(KERNELS, TaskOptions { kernel: Some("axpy"), ..<_>::default() })?;
    let call = || task.execute::<Array>(n, args![2.0, &x, &y, OutputBuffer::new(n)]);
    assert!((0..n).map(|i| 2.0 * x[i] + y[i]).eq(call()?.as_slice::<f32>()?.iter().copied()));
    median_time(|| call().map(drop))
}

fn convert_upload(side: usize) -> Result<f64> {
    let values: Vec<f64> = (0..side * side).map(|i| (i % 9973) as f64).collect();
    let rows = Array::copy_of(ArrayView::new(&values, (side, side))?)?;
    let mut ws = Workspace::new()?;
    ws.create_buffer("columns", (side, side), Scalar::F32)?;
    let upload = |ws: &mut Workspace| {
        ws.upload("columns", ArrayView::from(&rows).transposed(), 0).and(ws.finish())
    };
    upload(&mut ws)?;
    let expected = (0..side * side).map(|i| values[i % side * side + i / side] as f32);
    assert!(expected.eq(ws.download("columns")?.as_slice::<f32>()?.iter().copied()));
    median_time(|| upload(&mut ws))
}

/// Operator `n` scales by `n + 1`, and adds an element's sum to each of its values.
fn gradient_runner(nodes: usize, elements: usize, scalar: Scalar) -> Result<Runner<'static>> {
    let mut setup = Runner::define(&[elements / 2 + 1, elements / 4, elements / 4 - 1])?;
    let u = Vec::from_iter((0..elements * nodes).map(|i| (i % 97) as f64));
    setup.define_bindings([Binding::input("U").bind(u).convert(scalar)])?;
    for n in 0..3 {
        let entry = |i| if i % (nodes + 1) == 0 { n as f64 + 2.0 } else { 1.0 };
        let entries = Vec::from_iter((0..nodes * nodes).map(entry));
        let operator = Array::copy_of(ArrayView::new(&entries, (nodes, nodes))?)?;
        setup.define_bindings([
            Binding::input(&format!("D{n}")).bind(operator).convert(scalar).to_matrix(),
            Binding::output(&format!("V{n}")).bind(vec![0.0; elements * nodes]).convert(scalar),
        ])?;
    }
    let mut runner = setup.allocate_device()?;
    build_gradient(&mut runner).map(|()| runner)
}

fn build_gradient(runner: &mut Runner) -> Result<()> {
    let usages = ["U", "D0", "D1", "D2", "V0", "V1", "V2"].map(Usage::of);
    let config = runner.configure_kernel("gradient", usages)?;
    runner.build_kernel(&GRADIENT.replace("SIGNATURE", config.signature()), "gradient")
}

fn gradient(nodes: usize, scalar: Scalar) -> Result<f64> {
    let mut runner = gradient_runner(nodes, 1 << 20, scalar)?;
    runner.execute_kernel("gradient")?;
    runner.copy_from_device("V2")?;
    let [u, v] = [runner.host::<f64>("U", 0)?, runner.host("V2", 0)?];
    for (u, v) in u.chunks(nodes).zip(v.chunks(nodes)) {
        let sum: f64 = u.iter().sum();
        assert!(u.iter().map(|u| 3.0 * u + sum).eq(v.iter().copied()));
    }
    median_time(|| runner.execute_kernel("gradient")?.wait())
}

fn rebuild(nodes: usize) -> Result<f64> {
    let mut runner = gradient_runner(nodes, 64, Scalar::F64)?;
    median_time(|| build_gradient(&mut runner))
}

fn gl_stencil(side: usize) -> Result<f64> {
    let mut pipeline = Pipeline::new("stencil.json")?;
    pipeline.set_param("side", side)?;
    let mut field: Vec<[f32; 4]> = pipeline.download("field")?.to_vec()?;
    for _ in 0..(1 << 26) / (side * side) {
        let mean = |i: usize| {
            let (x, y, last) = (i % side, i / side, side - 1);
            let near = [
                (x, y),
                (last.min(x + 1), y),
                (x.max(1) - 1, y),
                (x, last.min(y + 1)),
                (x, y.max(1) - 1),
            ];
            [0, 1, 2, 3]
                .map(|k| 0.2 * near.iter().map(|(x, y)| field[y * side + x][k]).sum::<f32>())
        };
        field = (0..side * side).map(mean).collect();
    }
    frames(pipeline, field.as_flattened())
}

fn cl_to_gl(n: usize) -> Result<f64> {
    let mut pipeline = Pipeline::new("points.json")?;
    pipeline.set_param("n", n)?;
    frames(pipeline, &[1.0; 32 * 32 * 4])
}

/// `expected` is what `field` holds after the first one.
fn frames(mut pipeline: Pipeline, expected: &[f32]) -> Result<f64> {
    pipeline.run(1)?;
    assert!(
        pipeline
            .download("field")?
            .as_slice::<f32>()?
            .iter()
            .zip(expected)
            .all(|(a, b)| (a - b).abs() < 1e-4)
    );
    median_time(|| pipeline.run(1).and(pipeline.finish()))
}
