//! Checked mode: runs each pass alone, and then looks at all that it may have written.

use super::link::{Link, Links};
use super::scans::{Finding, REPORT_BYTES, Scans, Subject, record_of};
use super::store::Store;
use crate::backend::gl::Texture;
use crate::backend::opencl::oclgrind;
use crate::backend::{Guard, Memories, Memory};
use crate::data::Scalar;
use crate::error::{Error, Faults, Result};
use crate::plan::{Access, Command, Driver, Kernel, Place, Resources};
use crate::source::ParamKind;
use std::sync::Arc;

/// More than any driver lets a pass have.
const MOST_RESOURCES: usize = 4096;

/// A link's own means of checking.
#[derive(Default)]
pub(super) struct Checker {
    scans: Scans,
    /// Zeros, between passes.
    report: Option<Arc<Memory>>,
}

pub(super) struct Checked<'a> {
    pub links: &'a Links,
    pub store: &'a Store,
    pub resources: &'a Resources,
}

impl Checked<'_> {
    /// After a fault no more passes run, but the planner counts on every fill and move.
    pub fn execute(&self, batch: &[Command], run: &dyn Fn(&[Command]) -> Result<()>) -> Result<()> {
        let mut result = Ok(());
        for one in batch.chunks(1) {
            match one[0].pass_name().and(one[0].driver()) {
                None => result = result.and(run(one)),
                Some(driver) if result.is_ok() => result = self.pass(&one[0], driver, &|| run(one)),
                Some(_) => {}
            }
        }
        result
    }

    fn pass(&self, pass: &Command, driver: Driver, run: &dyn Fn() -> Result<()>) -> Result<()> {
        let link = self.links.get(driver)?;
        match pass {
            Command::Launch(call) if link.device.is_oclgrind() => {
                let mut log = oclgrind::log();
                run().and(link.timeline.finish())?;
                simulated_faults(&log.take()?, &call.launch.kernel)?;
            }
            _ => run()?,
        }
        if !link.is_checked {
            return Ok(());
        }
        let written: Vec<_> =
            pass.accesses().into_iter().filter(|access| access.may_write).collect();
        let subjects = written.iter().map(|access| self.subject(link, access));
        let subjects = subjects.collect::<Result<Vec<_>>>()?;
        // After a fault in the pass, even loading the scan fails.
        let findings = self
            .scan(link, &subjects)
            .map_err(|error| link.timeline.finish().err().unwrap_or(error))?;
        let mut faults = Faults::default();
        for ((access, subject), finding) in written.iter().zip(&subjects).zip(findings) {
            if let Some(what) = self.describe(access, subject, &finding) {
                let noun = if access.param.is_some() { "kernel" } else { "pass" };
                let error = Error::finding(format!(
                    "{noun} `{}` {what}",
                    pass.pass_name().unwrap_or_default()
                ));
                faults.add(error.at_any(access.param.map(|param| &param.span), "through this"));
                link.arm(subject.memory)?;
            }
        }
        faults.finish()
    }

    fn subject(&self, link: &Link, access: &Access) -> Result<Subject<'_>> {
        let (resource, buffer) = (&self.resources[access.buffer], access.buffer);
        let (bytes, mut place) = (resource.device_bytes(), access.place);
        if let Place::Image(..) = place {
            place = Place::OPENCL;
            link.submit(
                &[Command::Move { buffer, from: access.place, to: place, bytes }],
                self.store,
                false,
            )?;
        }
        let (memory, is_texture) =
            (self.store.get(buffer, place)?, matches!(place, Place::Texture(_)));
        let element = match access.param.map(|param| (&param.kind, param.is_const)) {
            _ if is_texture => {
                Texture::of(memory)?.format.scalar.is_float().then_some(Scalar::F32.into())
            }
            // The caller's own NaN is no fault of the kernel that reads it.
            Some((ParamKind::Pointer(pointee), is_const)) => pointee.clone().filter(|_| !is_const),
            _ => Some(resource.layout.element.clone()),
        };
        Ok(Subject { memory, bytes, element, is_texture })
    }

    /// Waits for the pass too, so that a fault of the device is put down to it.
    fn scan(&self, link: &Link, subjects: &[Subject]) -> Result<Vec<Finding>> {
        let Checker { scans, report } = &mut *link.checker.lock();
        let report = match report {
            Some(report) => report,
            None => {
                let new =
                    link.allocate(MOST_RESOURCES * REPORT_BYTES, &|| "checked mode".into())?;
                link.zero(&new, 0, MOST_RESOURCES * REPORT_BYTES)?;
                report.insert(new)
            }
        };
        for (number, subject) in subjects.iter().enumerate() {
            if subject.element.is_some() || subject.memory.guard.is_some() {
                scans.queue(link, self.links.graphics.as_ref(), subject, report, number)?;
            }
        }
        let mut notes = vec![[0u32; 4]; subjects.len()];
        if !notes.is_empty() {
            let read = link.backend().read_now(report, 0, bytemuck::cast_slice_mut(&mut notes));
            read.map_err(|error| link.timeline.blame(error))?;
        }
        link.timeline.finish()?;
        if notes.iter().any(|notes| *notes != [0; 4]) {
            link.zero(report, 0, notes.len() * REPORT_BYTES)?;
        }
        Ok(notes.into_iter().map(Finding::read).collect())
    }

    fn describe(&self, access: &Access, subject: &Subject, finding: &Finding) -> Option<String> {
        let (name, resource) = (self.resources.name(access.slot), &self.resources[access.buffer]);
        let element = subject.element.as_ref().unwrap_or(&resource.layout.element);
        let (size, type_name) = (element.size().max(1), element.opencl_name());
        let stray = |side, index: i128| {
            let count = subject.bytes / size;
            format!(
                "wrote {side} `{name}`: at index {index}, where it has {count} of `{type_name}`"
            )
        };
        if let Some(byte) = finding.after {
            return Some(stray("past the end of", ((subject.bytes + byte) / size) as i128));
        } else if let Some(byte) = finding.before {
            return Some(stray(
                "before the start of",
                -((Guard::BYTES - byte).div_ceil(size) as i128),
            ));
        }
        let (record, shape) = (finding.nan?, &resource.shape);
        let place = match subject.is_texture {
            true => format!("x = {}, y = {}", record % shape[1], record / shape[1]),
            false
                if shape.len() > 1
                    && shape.count() * record_of(element).size() == subject.bytes =>
            {
                format!("{}", shape.unravel(record))
            }
            false => format!("index {}", record * record_of(element).size() / size),
        };
        Some(format!("left a NaN in `{name}`, first at {place}"))
    }
}

/// A fault for each kind of message and line in Oclgrind's log.
fn simulated_faults(log: &str, kernel: &Kernel) -> Result<()> {
    let (mut faults, mut seen) = (Faults::default(), Vec::new());
    // A message is a heading, and indented lines.
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    for message in lines.chunk_by(|_, next| next.starts_with(char::is_whitespace)) {
        let what = message[0].split(" address ").next().unwrap_or_default();
        let number =
            |line: &&str| line.trim().strip_prefix("At line ")?.split(' ').next()?.parse().ok();
        let numbers: Vec<usize> = message.iter().filter_map(number).collect();
        if seen.contains(&(what, numbers.clone())) {
            continue;
        }
        let mut error = Error::finding(format!(
            "Oclgrind found a fault in kernel `{}`: {what}",
            kernel.signature.name
        ));
        let mut items =
            message.iter().filter_map(|line| line.split_once("Global(")?.1.split(')').next());
        for number in &numbers {
            let origin = kernel.unit.origins.get(number.wrapping_sub(1)).and_then(Option::as_ref);
            let label = items.next().map_or_default(|item| format!("in work-item ({item})"));
            error = error.at_any(origin, label);
        }
        faults.add(error);
        seen.push((what, numbers));
    }
    faults.finish()
}
