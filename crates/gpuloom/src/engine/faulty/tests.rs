use super::*;
use crate::{
    Binding, ErrorKind, InOutBuffer, OutputBuffer, ParallelTask, Pipeline, PipelineOptions, Runner,
    Scalar, TaskOptions, Usage, Workspace, WorkspaceOptions, args, files,
};

const KERNELS: &str = "
kernel void grow(global const float *x, global float *y) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }
kernel void bump(global float *x, global float *y) { y[get_global_id(0)] = ++x[get_global_id(0)]; }";

fn with_cue<T>(fault: Fault, at: usize, work: impl FnOnce(&Cue) -> T) -> T {
    let cue = Arc::new(Cue { fault, at, calls: 0.into(), alive: Arc::default() });
    CUE.set(Some(cue.clone()));
    let result = work(&cue);
    CUE.set(None);
    assert_eq!(Arc::strong_count(&cue.alive), 1, "{fault:?} at {at} leaks memory");
    result
}

/// Fails `job` at each call in turn, until there are no more and it succeeds.
fn fail_at_every_turn(job: impl Fn(bool) -> Result<()>) {
    for (fault, checked) in [
        (Fault::Full, false),
        (Fault::Lost, false),
        (Fault::LostQuietly, false),
        (Fault::Full, true),
        (Fault::Lost, true),
    ] {
        for at in 0.. {
            let (result, has_come) = with_cue(fault, at, |cue| (job(checked), cue.has_come()));
            let Err(error) = result else {
                assert!(fault == Fault::Full || at > 2);
                if has_come {
                    continue;
                }
                break;
            };
            let words = if fault == Fault::Full { "no room for" } else { "was lost" };
            assert!(
                has_come && error.kind() == ErrorKind::Device && error.to_string().contains(words),
                "{fault:?} at {at}: {error}"
            );
        }
    }
}

#[test]
fn a_task_fails_cleanly() {
    fail_at_every_turn(|checked| {
        let task = ParallelTask::with(
            KERNELS,
            TaskOptions { kernel: Some("bump"), checked, ..<_>::default() },
        )?;
        let mut x = [1.0, 2.0];
        let y: Vec<f32> = task.execute(2, args![InOutBuffer::new(&mut x), OutputBuffer::new(2)])?;
        assert_eq!((x, &y[..]), ([2.0, 3.0], &[2.0, 3.0][..]));
        Ok(())
    });
}

#[test]
fn a_workspace_fails_cleanly() {
    fail_at_every_turn(|checked| {
        let mut ws = Workspace::with(WorkspaceOptions { checked, ..<_>::default() })?;
        ws.load(KERNELS)?;
        ws.set("x", &[1.0, 3.0])?;
        ws.create_buffer("y", 2, Scalar::F64)?;
        ws.create_buffer("y", 2, Scalar::F32)?;
        let step = ws.record(|ws| ws.launch("grow", 2, args![]).and_then(|_| ws.copy("y", "x")))?;
        step.run(&mut ws, 3)?;
        ws.ensure("y", 4000)?;
        ws.upload("y", &[5.0], 8)?;
        assert_eq!(ws.download("y")?.as_slice::<f32>()?[..4], [8.0, 24.0, 5.0, 0.0]);
        Ok(())
    });
}

#[test]
fn a_runner_fails_cleanly() {
    fail_at_every_turn(|checked| {
        let mut setup =
            crate::RunnerSetup::new(&[1, 1], crate::RunnerOptions { checked, ..<_>::default() })?;
        setup.define_bindings([Binding::in_out("U").bind(vec![1.0, 2.0]).convert(Scalar::F32)])?;
        let mut runner: Runner = setup.allocate_device()?;
        let signature =
            runner.configure_kernel("f", [Usage::of("U").copy()])?.signature().to_owned();
        let source = format!(
            "@kernel void f({signature}) {{ for (int p = 0; p < NPART; ++p; @outer) *U_PART(p) += p; }}"
        );
        runner.build_kernel(&source, "f")?;
        runner.execute_kernel("f")?;
        assert_eq!(runner.host::<f64>("U", 0)?, [1.0, 3.0]);
        Ok(())
    });
}

#[test]
fn a_pipeline_that_fails_leaves_its_files_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let json = r#"{size: [2, 1], buffers: {x: {type: "float", shape: [1, 2], init: 1}, y: {type: "float", shape: [1, 2]}},
        pipeline: [{type: "compute_cl", program: "k.cl", kernel: "bump", global: [2]}, ["show.frag", "out", {y: "y"}]]}"#;
    let shader = "uniform sampler2D y; void main() { gl_FragColor = texelFetch(y, ivec2(0), 0); }";
    for (name, text) in [("p.json", json), ("k.cl", KERNELS), ("show.frag", shader)] {
        std::fs::write(path(name), text).unwrap();
    }
    let job = |checked| {
        let mut pipeline =
            Pipeline::with(path("p.json"), PipelineOptions { checked, ..<_>::default() })?;
        pipeline.keep_checkpoints(path("state.npz"), 1.try_into().ok())?;
        pipeline.run(2)?;
        pipeline.save("out", path("out.npy"))?;
        pipeline.finish()
    };
    job(false).unwrap();
    fail_at_every_turn(|checked| {
        let result = job(checked);
        assert_eq!(files::read_npy(path("out.npy"))?.as_slice::<f32>()?[0], 3.0);
        let state = files::read_npz(path("state.npz"))?;
        assert_eq!(state["x"].as_slice::<f32>()?[0], state["out"].as_slice::<f32>()?[0]);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 5);
        result
    });
}

#[test]
fn a_late_fault_names_the_launches_that_may_have_caused_it_and_checked_mode_the_one() {
    let message = |checked| {
        let job = |at| {
            with_cue(Fault::LostQuietly, at, |cue| {
                let mut ws = Workspace::with(WorkspaceOptions { checked, ..<_>::default() })?;
                ws.load(KERNELS)?;
                ["x", "y"].iter().try_for_each(|name| ws.set(name, &[1f32]))?;
                ws.launch("bump", 1, args![]).and_then(|_| ws.finish())?;
                let before = cue.calls.load(SeqCst);
                ["grow", "bump"]
                    .iter()
                    .try_for_each(|name| ws.launch(name, 1, args![]).map(drop))?;
                ws.download("y").map(|_| before)
            })
        };
        job(job(usize::MAX).unwrap()).unwrap_err().to_string()
    };
    let (plain, checked) = (message(false), message(true));
    assert!(plain.contains("`bump` and `grow`") && plain.contains("checked"), "{plain}");
    assert!(checked.contains("is `grow`") && !checked.contains("bump"), "{checked}");
}
