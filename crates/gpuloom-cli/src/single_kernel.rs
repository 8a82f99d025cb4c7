//! `gpuloom run` on a source file: one kernel, launched once a frame, with no pipeline to write.

use crate::options::{Input, Launch};
use crate::run::Job;
use gpuloom::{
    Array, Buffer, DType, Error, ErrorKind, Grid, Loop, Param, Result, Shape, Stats, Watcher,
    Workspace, args, files,
};

pub struct SingleKernel {
    workspace: Workspace,
    frame: Loop,
}

fn refuse(message: String) -> Error {
    Error::new(ErrorKind::Argument, message)
}

impl SingleKernel {
    pub fn new(input: &Input, launch: &Launch) -> Result<Self> {
        let mut workspace = Workspace::on(input.device.as_deref())?;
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
                [count, row] if row.next_power_of_two() == lanes.next_power_of_two() => Some(count),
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
        Ok(Self { workspace, frame })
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

    fn finish(&self) -> Result<Stats> {
        self.workspace.finish().map(|()| self.workspace.stats())
    }
}
