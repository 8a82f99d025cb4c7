//! What a pipeline will do, in words.

use super::Pipeline;
use crate::error::Result;
use crate::plan::{self, Driver, Step};
use std::fmt::Write;

impl Pipeline {
    /// The plan: memory, passes, transfers, and why a fast path is not taken. Nothing is run.
    pub fn explain(&mut self) -> Result<String> {
        let (device, driver) = (self.device()?, self.engine.driver());
        let mut text = format!("device: {} ({}), through {driver}\n", device.name, device.platform);

        let mut resources = self.engine.resources.clone();
        let width = self.buffers.keys().map(String::len).max().unwrap_or(0);
        let (mut rows, mut total) = (String::new(), 0);
        for name in self.buffers.keys() {
            let resource = &resources[resources.id(name)?];
            let (bytes, form) =
                (resource.device_bytes(), format!("{} {}", resource.dtype, resource.shape));
            let _ = writeln!(rows, "  {name:width$}  {form:28} {:>10}", amount(bytes));
            total += bytes;
        }
        let _ = write!(text, "\nbuffers: {} on the device\n{rows}", amount(total));

        let setup = Some(self.steps.setup_once())
            .filter(|_| !self.steps.setup.is_empty() && !self.has_started);
        let frame = self.steps.frames(u64::MAX, &self.frames);
        for (title, step) in
            setup.map(|step| ("setup", step)).into_iter().chain([("each frame", frame)])
        {
            let steps = [step];
            let (plan, _) = self.engine.bind(&steps, &self.params)?;
            let _ = write!(text, "\n{title}:\n{}", plan::explain(&plan, &mut resources));
            let _ = writeln!(text, "  {}", launch_path(&steps, driver));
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
