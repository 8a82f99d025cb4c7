//! `gpuloom run` on a source file: one kernel, launched once a frame, with no pipeline to write.

use crate::job::Job;
use crate::options::{Input, Launch};
use crate::refuse;
use gpuloom::{
    Array, Buffer, DType, Divergence, Driver, Error, ErrorKind, Grid, Loop, Param, Result, Shape,
    Stats, Tolerance, Trace, Verification, Watcher, Workspace, WorkspaceOptions, args, files,
};

pub struct SingleKernel {
    workspace: Workspace,
    frame: Loop,
    kernel: String,
}

impl SingleKernel {
    pub fn new(input: &Input, launch: &Launch) -> Result<Self> {
        let mut workspace = Workspace::with(WorkspaceOptions {
            device: input.device.clone(),
            checked: input.checked,
            ..<_>::default()
        })?;
        let program = workspace.load(input.as_source()?)?;
        let kernel = program.kernel(launch.kernel.as_deref())?;

        // The lengths of the loaded arrays, in the kernel's elements, if they have one axis.
        let mut lengths = Vec::new();
        for (name, path) in &input.load {
            let array = files::read_npy(path)?;
            let lanes = match kernel.param(name)?.element() {
                Some(DType::Vector(_, lanes)) if matches!(array.dtype(), DType::Scalar(_)) => {
                    *lanes
                }
                _ => 1,
            };
            lengths.push(match array.shape()[..] {
                [count] => Some(count / lanes),
                [count, row] if row == lanes || (lanes, row) == (3, 4) => Some(count),
                _ => None,
            });
            workspace.set(name, &array)?;
        }
        for (name, value) in &input.set {
            kernel.param(name)?;
            workspace.params.set(name, value.clone());
        }
        let global = match (&launch.global[..], &lengths[..]) {
            ([], &[Some(first), ..]) if lengths.iter().all(|&length| length == Some(first)) => {
                vec![first]
            }
            ([], _) => {
                return Err(refuse(
                    "the number of work-items is not plain from the loaded arrays".into(),
                )
                .help("give it, x first, as in `--global 640,480`"));
            }
            (given, _) => given.to_vec(),
        };

        let shape: Vec<usize> = global.iter().rev().copied().collect();
        let is_loaded = |param: &Param| input.load.iter().any(|(name, _)| *name == param.name);
        for param in kernel.params.iter().filter(|param| param.takes_buffer() && !is_loaded(param))
        {
            let Some(element) = param.element().filter(|_| !param.is_const) else {
                return Err(refuse(format!(
                    "kernel `{}` needs an array for `{}`",
                    kernel.name, param.name
                ))
                .help(format!("add `--load {}=FILE.npy`", param.name)));
            };
            workspace.create_buffer(&param.name, Shape::from(&shape[..]), element.for_host())?;
        }
        let grid = Grid::new(&global[..]);
        let grid = if launch.local.is_empty() { grid } else { grid.local(&launch.local[..]) };
        let frame = workspace.record(|workspace| workspace.launch(kernel.name, grid, args![]))?;
        Ok(Self { workspace, frame, kernel: kernel.name.into() })
    }

    /// Runs `job` in lock step with this, until a frame differs.
    pub fn check(
        &mut self,
        job: &mut dyn Job,
        frames: u64,
        tolerance: Tolerance,
        watcher: Watcher,
    ) -> Result<Verification> {
        let (names, devices) = (
            Vec::from_iter(self.workspace.names().map(String::from)),
            [job.device_name()?, self.device_name()?],
        );
        loop {
            let count = u64::from(job.frame() < frames);
            for one in [&mut *job, self] {
                one.run(count, &mut |_| std::ops::ControlFlow::Continue(()))?;
            }
            let arrays = names
                .iter()
                .map(|name| Ok((name.clone(), self.download(name)?)))
                .collect::<Result<_>>()?;
            let mut found = Verification::against_arrays(
                &devices[0],
                &devices[1],
                job.frame(),
                arrays,
                tolerance,
                &mut |name| job.download(name),
            )?;
            found.divergence =
                found.resources.iter().find(|own| !own.1.ok).map(|(name, _)| Divergence {
                    frame: job.frame().checked_sub(1),
                    step: None,
                    pass: self.kernel.clone(),
                    resource: name.clone(),
                });
            if !found.ok() || job.frame() == frames {
                return Ok(found);
            } else if watcher(job.frame() as f64 / frames as f64).is_break() {
                return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
            }
        }
    }
}

impl Job for SingleKernel {
    fn buffer(&self, name: &str) -> Result<Buffer> {
        self.workspace.buffer(name)
    }

    fn run(&mut self, frames: u64, watcher: Watcher) -> Result<()> {
        self.frame.run_watched(&mut self.workspace, frames, watcher).map(drop)
    }

    fn download(&mut self, name: &str) -> Result<Array> {
        self.workspace.download(name)
    }

    fn frame(&self) -> u64 {
        self.frame.rounds()
    }

    fn start_trace(&self) {
        self.workspace.start_trace();
    }

    fn stop_trace(&self) -> Result<Trace> {
        self.workspace.stop_trace()
    }

    fn bandwidth(&self, driver: Driver) -> Result<f64> {
        self.workspace.bandwidth(driver)
    }

    fn device_name(&self) -> Result<String> {
        Ok(format!("{} ({})", self.workspace.device()?.name, self.workspace.driver()))
    }

    fn finish(&self) -> Result<Stats> {
        self.workspace.finish().map(|()| self.workspace.stats())
    }
}
