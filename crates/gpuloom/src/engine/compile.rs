//! From a source to kernels, through the disk cache.

use super::cache::{Cache, Key};
use super::devices::Device;
use super::program::{Built, Program};
use crate::backend::{cuda, opencl};
use crate::error::{Error, Result};
use crate::plan::{Kernel, Unit};
use crate::source::{Compiler, Expanded, Probe, Source};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// What even an empty program may take to build, on a GPU and on a CPU. It says nothing of the code.
const ANY_BUILD_SECONDS: [f64; 2] = [0.5, 2.0];

#[derive(Clone)]
pub(crate) struct Toolchain {
    pub(super) device: Device,
    cache: Cache,
    /// Whether kernels keep their lines, for the tools that find faults.
    keeps_lines: bool,
}

/// What the compiler or the cache gave; at least one part is there.
pub(super) struct Compiled {
    pub binary: Option<Vec<u8>>,
    pub program: Option<opencl::Program>,
}

impl Toolchain {
    pub(super) fn new(device: Device) -> Self {
        Self { device, cache: Cache::new(), keeps_lines: device.is_oclgrind() }
    }

    pub(super) fn keeping_lines(self, is_wanted: bool) -> Self {
        Self { keeps_lines: self.keeps_lines || is_wanted, ..self }
    }

    pub fn expand(&self, source: &Source) -> Result<Expanded> {
        Expanded::new(source, self)
    }

    pub(super) fn load(&self, source: &Source) -> Result<Program> {
        self.build(self.expand(source)?)
    }

    pub(super) fn build(&self, mut source: Expanded) -> Result<Program> {
        // NVIDIA's compiler allows recursion all the same; PoCL's crashes on it.
        if let Some(name) = source
            .kernels
            .iter()
            .find_map(|k| k.recursion.as_ref())
            .filter(|_| !self.device.is_nvidia())
        {
            return Err(Error::build(format!(
                "`{}` calls itself, which OpenCL C doesn't allow",
                name.text()
            ))
            .at(name, ""));
        }
        let (unit, mut compiled) = self.compile_some_form(&source)?;
        source.lay_out_structs(self, &unit.text)?;

        let mut on_cuda = match (self.device, &compiled.binary) {
            (Device::Cuda(gpu), binary) => {
                let mut ptx = String::from_utf8_lossy(binary.as_deref().unwrap_or_default());
                if self.keeps_lines {
                    ptx = cuda::ptx::relocate(&ptx, &unit.origins).into();
                }
                cuda::load(gpu, &ptx, &source.kernels)?
            }
            _ => Vec::new(),
        }
        .into_iter();
        let unit = Arc::new(unit);
        let kernels: Vec<_> = (source.kernels.iter().cloned())
            .map(|signature| Kernel {
                signature,
                unit: unit.clone(),
                cuda: on_cuda.next(),
                opencl: OnceLock::new(),
            })
            .map(Arc::new)
            .collect();
        let needs_opencl = |kernel: &&Arc<Kernel>| !matches!(kernel.cuda, Some(Ok(_)));
        for kernel in kernels.iter().filter(needs_opencl) {
            self.load_into_opencl(kernel, &mut compiled)?;
        }
        Ok(Program(Arc::new(Built { source, unit, kernels, toolchain: self.clone() })))
    }

    fn own_flags(&self) -> &'static str {
        match self.device {
            // Its optimiser turns rotations and the like into instructions that it can't run.
            device if device.is_oclgrind() => " -cl-opt-disable",
            device if device.is_nvidia() && self.keeps_lines => " -nv-line-info",
            _ => "",
        }
    }

    /// Tries the forms of the source in turn; faults are reported from the plain one.
    fn compile_some_form(&self, source: &Expanded) -> Result<(Unit, Compiled)> {
        let attempt = |text: String| -> Result<_> {
            let is_mapped =
                self.keeps_lines && text.lines().count() == source.text().lines().count();
            let origins = if is_mapped { source.line_origins() } else { Vec::new() };
            let unit = Unit { text, flags: source.flags.clone() + self.own_flags(), origins };
            Ok(self.compile(&unit)?.map(|compiled| (unit, compiled)))
        };
        if let Some(Ok(built)) = source.numbered().map(attempt).transpose()? {
            return Ok(built);
        }
        let log = match attempt(source.text().into())? {
            Ok(built) => return Ok(built),
            Err(log) => log,
        };
        match source.without_unfilled_bodies().map(attempt).transpose()? {
            Some(Ok(built)) => Ok(built),
            _ => Err(source.diagnose(&log)),
        }
    }

    /// The inner error is the compiler's log.
    pub(super) fn compile(&self, unit: &Unit) -> Result<Result<Compiled, String>> {
        let key = self.key("program", &unit.text, &unit.flags)?;
        if let binary @ Some(_) = self.cache.get(&key) {
            return Ok(Ok(Compiled { binary, program: None }));
        }
        let device = self.device.opencl()?;
        let started = device.context().map(|_| Instant::now())?;
        let built = opencl::Program::from_source(device, &unit.text, &unit.flags)?;
        let extra = started.elapsed().as_secs_f64() - ANY_BUILD_SECONDS[usize::from(device.is_cpu)];
        if extra > 0.0 {
            self.remember("extra seconds", unit, &extra.to_le_bytes());
        }
        Ok(built.map(|program| {
            let binary = program.binary().inspect(|binary| self.cache.put(&key, binary));
            Compiled { binary, program: Some(program) }
        }))
    }

    /// How much longer `unit` took to compile than any program may.
    pub(super) fn extra_build_seconds(&self, unit: &Unit) -> f64 {
        let bytes = self.recall("extra seconds", unit).and_then(|bytes| bytes.try_into().ok());
        bytes.map_or(0.0, f64::from_le_bytes)
    }

    /// Keeps what has been learnt about `unit` on this device.
    pub(super) fn remember(&self, topic: &str, unit: &Unit, contents: &[u8]) {
        self.key(topic, &unit.text, &unit.flags)
            .iter()
            .for_each(|key| self.cache.put(key, contents));
    }

    pub(super) fn recall(&self, topic: &str, unit: &Unit) -> Option<Vec<u8>> {
        self.cache.get(&self.key(topic, &unit.text, &unit.flags).ok()?)
    }

    fn key(&self, purpose: &str, text: &str, flags: &str) -> Result<Key> {
        Ok(Key::new(&[purpose, &self.device.fingerprint()?, flags, text]))
    }

    pub(super) fn load_into_opencl(&self, kernel: &Kernel, compiled: &mut Compiled) -> Result<()> {
        let (device, Unit { text, flags, .. }) = (self.device.opencl()?, &*kernel.unit);
        let from_cache = || opencl::Program::from_binary(device, compiled.binary.as_ref()?, flags);
        let program = match compiled.program.take().or_else(from_cache) {
            Some(program) => program,
            None => opencl::Program::from_source(device, text, flags)?.map_err(Error::build)?,
        };
        let code = compiled.program.insert(program).kernel(&kernel.signature)?;
        kernel.opencl.get_or_init(|| code);
        Ok(())
    }

    /// Loads a kernel that would run on CUDA into OpenCL too. Returns whether that was needed.
    pub(super) fn fall_back(&self, kernel: &Kernel) -> Result<bool> {
        if kernel.opencl.get().is_some() {
            return Ok(false);
        }
        let mut compiled = self.compile(&kernel.unit)?.map_err(Error::build)?;
        self.load_into_opencl(kernel, &mut compiled).map(|()| true)
    }
}

impl Compiler for Toolchain {
    fn run(&self, probe: &Probe) -> Result<Vec<u64>> {
        let key = self.key("probe", &probe.text, probe.flags)?;
        if let Some(answers) = self.cache.get(&key) {
            return Ok(bytemuck::pod_collect_to_vec(&answers));
        }
        let device = self.device.opencl()?;
        let program =
            opencl::Program::from_source(device, &probe.text, probe.flags)?.map_err(|log| {
                Error::build(format!("the compiler can't describe this source's types:\n{log}"))
                    .with_compiler_output(&log, &probe.text)
            })?;
        let mut answers = vec![0u64; probe.answers];
        opencl::Queue::new(device)?.run_once(
            &program,
            Probe::KERNEL,
            bytemuck::cast_slice_mut(&mut answers),
        )?;
        self.cache.put(&key, bytemuck::cast_slice(&answers));
        Ok(answers)
    }
}
