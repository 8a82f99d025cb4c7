//! What a pipeline will do, in words.

use super::Pipeline;
use crate::error::Result;
use crate::plan::{self, Driver, Step};
use std::fmt::Write;

impl Pipeline {
    /// The plan: memory, passes, transfers, and why a fast path is not taken. Nothing is run.
    pub fn explain(&mut self) -> Result<String> {
        let (driver, mut text) = (self.engine.driver(), String::new());
        if driver != Driver::OpenGl {
            let device = self.device()?;
            let _ =
                writeln!(text, "device: {} ({}), through {driver}", device.name, device.platform);
        }
        self.graphics().into_iter().for_each(|graphics| _ = writeln!(text, "shaders: {graphics}"));

        let mut resources = self.engine.resources.clone();
        let width = self.names().map(str::len).max().unwrap_or(0);
        for (title, of_textures) in [("buffers", false), ("textures", true)] {
            let (mut rows, mut total) = (String::new(), 0);
            for name in self
                .names()
                .filter(|name| self.blueprint.resources[*name].is_texture() == of_textures)
            {
                let resource = &resources[resources.id(name)?];
                let (bytes, form) =
                    (resource.device_bytes(), format!("{} {}", resource.dtype, resource.shape));
                let _ = writeln!(rows, "  {name:width$}  {form:28} {:>10}", amount(bytes));
                total += bytes;
            }
            if !rows.is_empty() {
                let _ = write!(text, "\n{title}: {} on the device\n{rows}", amount(total));
            }
        }

        let mut kernel_driver = None;
        let setup =
            (!self.steps.setup.is_empty() && !self.has_started).then(|| self.steps.setup_once());
        let frame = self.steps.frames(u64::MAX, &self.frames);
        for (title, step) in
            setup.map(|step| ("setup", step)).into_iter().chain([("each frame", frame)])
        {
            let steps = [step];
            let (plan, used) = self.engine.bind(&steps, &self.steps.values)?;
            let _ = write!(text, "\n{title}:\n{}", self.engine.explain(&plan, &mut resources));
            let mut has_kernels = false;
            Step::for_each_kernel(&steps, &mut |_| has_kernels = true);
            if has_kernels {
                let _ = writeln!(text, "  {}", launch_path(&steps, driver));
                kernel_driver = Some(used);
            }
        }
        if let Some(driver) = kernel_driver.filter(|_| self.graphics().is_some()) {
            let _ = match self.engine.why_not_shared(driver)? {
                Some(why) => writeln!(
                    text,
                    "\n{driver} and OpenGL hand over through the host, because {why}"
                ),
                None => writeln!(text, "\n{driver} and OpenGL hand over on the device"),
            };
        }
        Ok(text)
    }
}

fn launch_path(steps: &[Step], preferred: Driver) -> String {
    let mut printer = None;
    Step::for_each_kernel(steps, &mut |kernel| {
        printer = printer.or(kernel.signature.prints.then_some(kernel))
    });
    match (plan::driver_for(steps, preferred), printer) {
        ((_, Some(kernel)), _) => format!(
            "=> all on OpenCL, with no graphs: `{}` can't run on CUDA, because {}",
            kernel.signature.name,
            kernel.why_not_cuda().unwrap_or_default()
        ),
        ((Driver::OpenCl, _), _) => {
            "=> launched one by one: graphs need CUDA, on an NVIDIA GPU".into()
        }
        (_, Some(kernel)) => {
            format!("=> no graphs where `{}` runs, because it prints", kernel.signature.name)
        }
        _ => "=> loops replay as CUDA graphs".into(),
    }
}

fn amount(bytes: usize) -> String {
    match bytes.checked_ilog2().unwrap_or(0) / 10 {
        0 => format!("{bytes} B"),
        power => {
            let power = power.min(3) as usize;
            format!(
                "{:.1} {}",
                bytes as f64 / (1u64 << (10 * power)) as f64,
                ["KiB", "MiB", "GiB"][power - 1]
            )
        }
    }
}
