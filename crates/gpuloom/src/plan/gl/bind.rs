//! Checks an OpenGL pass against the resources that it names.

use super::pass::Use;
use super::uniforms::Surroundings;
use super::{Block, Drawing, Job, Mode, Role, Shade, Shader, Shading, TextureFormat, Work};
use super::{SampledFormat, SamplerKind, blocks, vertices};
use crate::data::{Mismatch, Value};
use crate::error::{Error, Faults, Result};
use crate::plan::bind::Binder;
use crate::plan::command::Binding;
use crate::plan::scope::Nesting;
use crate::plan::{Filter, Name, Place, Resource, Sampler, Slot, Wrap};
use crate::source::Texel;
use crate::source::glsl::Output;
use crate::text::Span;

/// One pass while it is checked.
struct Checker<'b, 'a> {
    binder: &'b mut Binder<'a>,
    shader: &'b Shader,
    uses: Vec<Use>,
    faults: Faults,
}

/// What a shader calls a resource, and where it declares that.
type Declared<'a> = (&'a str, Option<&'a Span>);

impl Binder<'_> {
    pub(in crate::plan) fn shade(&mut self, shading: &Shading, nesting: Nesting) -> Result<Shade> {
        let (shader, size) = (&*shading.shader, self.scope.view.size);
        let mut checker =
            Checker { binder: self, shader, uses: Vec::new(), faults: Faults::default() };
        let mut around = Surroundings { nesting, size, channel_sizes: [[0; 2]; 4] };
        checker.textures(shading, &mut around);
        checker.blocks(shading);
        let job = match &shading.work {
            Work::Dispatch(groups) => checker.dispatch(*groups),
            Work::Draw(drawing) => checker.draw(drawing, !shading.replaced().is_empty()),
        };
        let job = checker.faults.keep(job).flatten();
        if let Some(Job::Draw { size, .. }) = job {
            around.size = size;
        }
        let uniforms = checker.uniforms(shading, &around);
        checker.check_writes();
        checker.faults.finish()?;
        let job = job.ok_or_else(|| Error::argument("the pass has no target"))?;
        Ok(Shade { shader: shading.shader.clone(), job, uses: checker.uses, uniforms, label: None })
    }
}

impl Checker<'_, '_> {
    /// What `read` finds in every buffer that swaps may put under `name`, if it is the same.
    fn examine<T: PartialEq>(
        &mut self,
        name: &Name,
        (own_name, span): Declared,
        read: impl Fn(&Resource) -> Result<T, Mismatch>,
    ) -> Option<(Slot, T)> {
        let resources = self.binder.scope.resources;
        let slot = self.faults.keep(resources.slot(name))?;
        let candidates = self.binder.reach.of(slot);
        let found =
            candidates.iter().map(|&buffer| read(&resources[buffer])).reduce(|a, b| {
                match (a?, b?) {
                    (a, b) if a == b => Ok(a),
                    _ => Err("is swapped with a resource of another shape or type".into()),
                }
            })?;
        let refuse = |why| {
            let shader = &self.shader.name;
            Error::argument(format!("`{shader}` can't take `{name}` for {own_name}: it {why}"))
                .at_any(span, "")
        };
        Some((slot, self.faults.keep(found.map_err(refuse))?))
    }

    fn add(&mut self, slot: Slot, place: Place, role: Role, name: &str) {
        self.binder.need(slot, place);
        self.uses.push(Use { slot, place, role, name: name.into() });
    }

    fn texture(
        &mut self,
        name: &Name,
        declared: Declared,
        texel: Texel,
        stated: Option<&str>,
    ) -> Option<(Slot, [usize; 2])> {
        let limits = self.shader.limits;
        self.examine(name, declared, |resource| {
            let format = TextureFormat::of(resource, Some(texel))?;
            match stated.filter(|stated| **stated != format.to_string()) {
                Some(stated) => Err(format!("is `{format}`, and the shader says `{stated}`")),
                None => format.check_size(limits).map(|()| format.size),
            }
        })
    }

    fn textures(&mut self, shading: &Shading, around: &mut Surroundings) {
        let interface = &self.shader.interface;
        for (unit, (used, (name, sampler))) in
            (0..).zip(interface.samplers.iter().zip(&shading.samplers))
        {
            let declared = (&*format!("`{}`", used.name), used.span.as_ref());
            let (texel, limits) = (used.texel, self.shader.limits);
            let found = match used.kind {
                Some(kind) => self
                    .examine(name, declared, |resource| {
                        SampledFormat::of(resource, kind, texel)?.check_size(limits)
                    })
                    .map(|(slot, ())| (slot, Place::Sampled(kind, texel))),
                None => (self.texture(name, declared, texel, None))
                    .map(|(slot, _)| (slot, Place::Texture(texel))),
            };
            let Some((slot, place)) = found else { continue };
            // OpenGL reads zeros from an integer texture that is filtered.
            let filter = if used.texel == Texel::Float { sampler.filter } else { Filter::Nearest };
            // And from a rectangle that repeats.
            let is_rectangle = used.kind == Some(SamplerKind::Rectangle);
            let wrap = if is_rectangle { Wrap::Clamp } else { sampler.wrap };
            let role = Role::Sampler { unit, sampler: Sampler { filter, wrap, ..*sampler } };
            self.add(slot, place, role, &used.name);
        }
        if interface.uniforms.iter().any(|uniform| uniform.name == "iChannelResolution") {
            for (size, name) in around.channel_sizes.iter_mut().zip(&shading.channels) {
                let of = |resource: &Resource| {
                    Ok(TextureFormat::of(resource, None).map_or([0; 2], |format| format.size))
                };
                let found = name
                    .as_ref()
                    .and_then(|name| self.examine(name, ("`iChannelResolution`", None), of));
                *size = found.map_or([0; 2], |found| found.1);
            }
        }
        let mut sizes = Vec::new();
        for (unit, (used, name)) in (0..).zip(interface.images.iter().zip(&shading.images)) {
            let declared = (&*format!("`{}`", used.name), used.span.as_ref());
            let Some((slot, size)) =
                self.texture(name, declared, used.texel, used.format.as_deref())
            else {
                continue;
            };
            self.add(
                slot,
                Place::Texture(used.texel),
                Role::Image { unit, may_write: used.may_write },
                &used.name,
            );
            sizes.push((!used.may_write, used.binding, &used.name, size));
        }
        // A compute pass's target is the first image that it writes.
        around.size = sizes.into_iter().min().map_or(around.size, |image| image.3);
    }

    fn blocks(&mut self, shading: &Shading) {
        let interface = &self.shader.interface;
        for (binding, (block, name)) in
            (0..).zip(interface.uniform_blocks.iter().zip(&shading.uniform_blocks))
        {
            self.block(block, name, Role::UniformBlock { binding }, usize::MAX);
        }
        for (binding, (block, name)) in
            (0..).zip(interface.storage_blocks.iter().zip(&shading.storage_blocks))
        {
            let role = Role::StorageBlock { binding, may_write: block.may_write };
            self.block(block, name, role, self.shader.limits.storage_bytes);
        }
    }

    fn block(&mut self, block: &Block, name: &Name, role: Role, most_bytes: usize) {
        let declared = (&*format!("block `{}`", block.names[0]), block.span.as_ref());
        let fits = |resource: &Resource| match (
            resource.device_bytes(),
            blocks::mismatch(block, resource),
        ) {
            (bytes, _) if bytes > most_bytes => {
                Err(format!("has {bytes} bytes, and a block holds at most {most_bytes}"))
            }
            (_, Some(why)) => Err(format!(
                "has another layout: {why}\n{}\n{}",
                blocks::describe_block(block),
                blocks::describe_buffer(resource)
            )),
            _ => Ok(()),
        };
        if let Some((slot, ())) = self.examine(name, declared, fits) {
            self.add(slot, Place::GL, role, &block.names[0]);
        }
    }

    fn dispatch(&self, groups: [usize; 3]) -> Result<Option<Job>> {
        let most = self.shader.limits.groups;
        if groups.iter().zip(most).any(|(&count, most)| count > most) {
            return Err(Error::argument(format!(
                "can't dispatch {groups:?} groups; the limit is {most:?}"
            )));
        }
        Ok(Some(Job::Dispatch(groups.map(|count| count as u32))))
    }

    /// `None` after a fault in a target.
    fn draw(&mut self, drawing: &Drawing, is_replaced: bool) -> Result<Option<Job>> {
        check_mode(self.shader, drawing.raster.mode)?;
        let size = self.targets(drawing, is_replaced)?;
        // The fewest rows among the buffers of vertices and of instances, with that buffer's name.
        let (mut vertices, mut instances) = (None, None);
        for (input, feed) in self.shader.interface.inputs.iter().zip(&drawing.feeds) {
            let declared = (&*format!("`{} {}`", input.gl_type, input.name), input.span.as_ref());
            let read = |resource: &Resource| vertices::attribute(input, feed, resource);
            let Some((slot, (attribute, rows))) = self.examine(&feed.buffer, declared, read) else {
                continue;
            };
            self.add(slot, Place::GL, Role::Vertices(attribute), &input.name);
            let fewest = if feed.divisor == 0 { &mut vertices } else { &mut instances };
            let served = (rows.saturating_mul(feed.divisor.max(1) as usize), &feed.buffer);
            *fewest = Some(fewest.map_or(served, |fewest| served.min(fewest)));
        }
        if let Some(name) = &drawing.indices
            && let Some((slot, (scalar, count))) =
                self.examine(name, ("indices", None), vertices::indices)
        {
            self.add(slot, Place::GL, Role::Indices(scalar), "indices");
            vertices = Some((count, name));
        }
        if !self.faults.is_empty() {
            return Ok(None);
        }
        let what = if drawing.indices.is_some() { "indices" } else { "vertices" };
        let count = amount(what, drawing.count, vertices)?;
        let count = count.ok_or_else(|| {
            Error::argument("a `draw` with no attributes or indices needs `count`")
        })?;
        let instances = amount("instances", drawing.instances, instances)?.unwrap_or(1);
        Ok(size.map(|size| Job::Draw { size, raster: drawing.raster, count, instances }))
    }

    /// The targets' size.
    fn targets(&mut self, drawing: &Drawing, is_replaced: bool) -> Result<Option<[usize; 2]>> {
        let (shader, mut first) = (self.shader, None);
        if drawing.targets.len() > shader.limits.targets {
            return Err(Error::argument(format!(
                "a pass has at most {} targets",
                shader.limits.targets
            )));
        }
        for (location, name) in drawing.targets.iter().enumerate() {
            let outputs = &shader.interface.outputs;
            let is_meant = |output: &&Output| !output.is_depth || drawing.raster.tests_depth;
            let Some(output) = outputs.iter().filter(is_meant).find(|o| o.location == location)
            else {
                return Err(Error::argument(format!(
                    "`{}` has no output at location {location}, for `{name}`",
                    shader.name
                )));
            };
            let declared = (&*format!("output {location}"), output.span.as_ref());
            let Some((slot, size)) = self.texture(name, declared, output.texel, None) else {
                continue;
            };
            let (other, expected) = *first.get_or_insert((name, size));
            if size != expected {
                return Err(Error::argument(format!(
                    "the targets `{other}` and `{name}` differ in size: {expected:?} and {size:?}"
                )));
            } else if output.texel != Texel::Float {
                check_integer_target(name, output.texel, drawing)?;
            }
            let role = Role::Target { is_replaced };
            self.add(slot, Place::Texture(output.texel), role, &format!("output {location}"));
        }
        Ok(first.map(|first| first.1))
    }

    fn uniforms(&mut self, shading: &Shading, around: &Surroundings) -> Vec<Binding> {
        let (shader, mut bindings) = (self.shader, Vec::new());
        for uniform in &shader.interface.uniforms {
            let (name, span) = (&uniform.name, uniform.span.as_ref());
            match self.binder.uniform(uniform, shading, around) {
                Ok(Ok(binding)) => bindings.push(binding),
                Ok(Err(missing)) => self.faults.add(
                    Error::argument(format!("`{}` has no value for uniform `{name}`", shader.name))
                        .at_any(span, format!("there is no parameter `{missing}`"))
                        .suggest(missing, self.binder.scope.params.names()),
                ),
                Err(why) => self.faults.add(
                    Error::argument(format!(
                        "`{}` can't take `{name}`: it is `{}`, {why}",
                        shader.name,
                        uniform.type_name()
                    ))
                    .at_any(span, ""),
                ),
            }
        }
        bindings
    }

    /// Two copies of one resource can't both become the current one.
    fn check_writes(&mut self) {
        let written: Vec<_> = self.uses.iter().filter(|used| used.role.may_write()).collect();
        let is_target = |used: &Use| matches!(used.role, Role::Target { .. });
        for (index, a) in written.iter().enumerate() {
            let clashes = |b: &&&Use| {
                a.slot == b.slot && (a.place != b.place || is_target(a) || is_target(b))
            };
            if let Some(b) = written[..index].iter().find(clashes) {
                let name = self.binder.scope.resources.name(a.slot);
                self.faults.add(Error::argument(format!(
                    "one pass can't write `{name}` both as {} and as {}",
                    b.name, a.name
                )));
            }
        }
    }
}

fn check_mode(shader: &Shader, mode: Mode) -> Result<()> {
    let (interface, has_patches) = (&shader.interface, matches!(mode, Mode::Patches(_)));
    let why = match interface.primitive {
        _ if interface.tessellates && !has_patches => {
            "tessellation needs `patch` in `draw`: the number of vertices in one".into()
        }
        _ if has_patches && !interface.tessellates => {
            "`patch` needs a `tess_evaluation` shader".into()
        }
        Some(taken) if taken != mode.primitive() => format!(
            "the geometry shader takes `{}`, and the pass draws `{}`",
            taken.name(),
            mode.name()
        ),
        _ => return Ok(()),
    };
    Err(Error::argument(why))
}

/// What a draw asks for, if the buffers have that many; else all that they have.
fn amount(what: &str, asked: Option<usize>, held: Option<(usize, &Name)>) -> Result<Option<i32>> {
    if let Some((asked, (held, name))) = asked.zip(held).filter(|(asked, held)| *asked > held.0) {
        return Err(Error::argument(format!("can't draw {asked} {what}: `{name}` has {held}")));
    }
    let too_many =
        |count| Error::argument(format!("can't draw {count} {what}; the limit is {}", i32::MAX));
    asked
        .or(held.map(|held| held.0))
        .map(|count| count.try_into().map_err(|_| too_many(count)))
        .transpose()
}

fn check_integer_target(name: &str, texel: Texel, drawing: &Drawing) -> Result<()> {
    if drawing.raster.blend.is_some() {
        return Err(Error::argument(format!("can't blend into `{name}`, which holds integers")));
    }
    let scalar = if texel == Texel::Signed { crate::Scalar::I32 } else { crate::Scalar::U32 };
    let fits = |color: [f64; 4]| Value::from(color).encode(&crate::DType::Vector(scalar, 4));
    let refuse = |why| {
        Error::argument(format!("can't clear `{name}`: it holds `{}`, {why}", scalar.opencl_name()))
    };
    drawing.raster.clear.map(fits).transpose().map(drop).map_err(refuse)
}
