//! Finds the resource for each sampler, image, block and input that a shader uses.

use super::gl_passes::{Draw, Geometry, GlPass, WorkSpec};
use super::json::{Json, Member, Node};
use super::lowering::Lowering;
use super::parameters::{size, sizes};
use crate::error::{Error, Faults, Result};
use crate::plan::gl::{Block, Drawing, Feed, Input, Shader, Shading, TextureUse, Work};
use crate::plan::{Name, Operand};
use crate::text::Span;
use indexmap::IndexMap;
use std::sync::Arc;

/// Something of a shader's that takes a resource.
struct Socket<'a> {
    what: &'static str,
    names: &'a [String],
    /// Its binding or location.
    number: Option<u32>,
    span: Option<&'a Span>,
}

impl<'a> Socket<'a> {
    fn of_textures(what: &'static str, all: &'a [TextureUse]) -> Vec<Self> {
        let socket = |t: &'a TextureUse| Socket {
            what,
            names: std::slice::from_ref(&t.name),
            number: t.binding,
            span: t.span.as_ref(),
        };
        Self::numbered(all.iter().map(socket).collect())
    }

    fn of_blocks(all: &'a [Block]) -> Vec<Self> {
        let socket = |b: &'a Block| Socket {
            what: "block",
            names: &b.names,
            number: b.binding,
            span: b.span.as_ref(),
        };
        Self::numbered(all.iter().map(socket).collect())
    }

    fn of_input(input: &'a Input) -> Self {
        Socket {
            what: "input",
            names: std::slice::from_ref(&input.name),
            number: Some(input.location),
            span: input.span.as_ref(),
        }
    }

    /// A lone one that states no binding has binding 0.
    fn numbered(mut all: Vec<Self>) -> Vec<Self> {
        if let [only] = &mut all[..] {
            only.number.get_or_insert(0);
        }
        all
    }

    fn entry<'m>(&self, map: &'m [Member]) -> Option<&'m Node> {
        let by_number = || {
            map.iter()
                .find(|entry| entry.key.parse().ok().is_some_and(|key| Some(key) == self.number))
        };
        map.iter()
            .find(|entry| self.names.contains(&entry.key))
            .or_else(by_number)
            .map(|entry| &entry.value)
    }
}

struct Wiring<'a, 'b> {
    lowering: &'b Lowering<'a>,
    shader: &'b Shader,
    is_lenient: bool,
    /// It names something that has faults of its own.
    is_broken: bool,
    faults: Faults,
}

impl Lowering<'_> {
    /// `None` if the pass can't be checked until other faults are mended.
    pub(super) fn shading(&self, pass: &GlPass, shader: &Arc<Shader>) -> Result<Option<Shading>> {
        let mut wiring = Wiring {
            lowering: self,
            shader,
            is_lenient: pass.is_lenient,
            is_broken: false,
            faults: Faults::default(),
        };
        let interface = &shader.interface;
        let samplers =
            wiring.connect(&Socket::of_textures("sampler", &interface.samplers), &pass.inputs);
        let images = wiring.connect(&Socket::of_textures("image", &interface.images), &pass.images);
        let uniform_blocks =
            wiring.connect(&Socket::of_blocks(&interface.uniform_blocks), &pass.ubos);
        let storage_blocks =
            wiring.connect(&Socket::of_blocks(&interface.storage_blocks), &pass.ssbos);
        wiring.check_keys(&pass.uniforms, interface.uniforms.iter().map(|uniform| &uniform.name));
        let work = wiring.work(&pass.work)?;
        wiring.faults.finish()?;

        let operands = |map: &[Member]| -> Result<IndexMap<_, _>> {
            map.iter().map(|entry| Ok((entry.key.clone(), self.operand(&entry.value)?))).collect()
        };
        let (uniforms, defaults) = (operands(&pass.uniforms)?, operands(&pass.defaults)?);
        let mapped = uniforms.values().filter_map(|operand| {
            if let Operand::Named(name) = operand { Some(&**name) } else { None }
        });
        let mut parameters =
            interface.uniforms.iter().map(|uniform| uniform.root_and_path().0).chain(mapped);
        if wiring.is_broken || parameters.any(|name| self.is_broken(name)) {
            return Ok(None);
        }
        let with_sampler = |name: Name| (name.clone(), self.blueprint.resources[&*name].sampler());
        let samplers = samplers.into_iter().map(with_sampler).collect();
        let channels = [0, 1, 2, 3].map(|index| {
            let own = format!("iChannel{index}");
            let given = pass
                .inputs
                .iter()
                .find(|entry| entry.key == own)
                .and_then(|entry| entry.value.text().ok());
            Some(given.unwrap_or(&own))
                .filter(|name| {
                    self.blueprint.resources.contains_key(*name) && !self.is_broken(name)
                })
                .map(Name::from)
        });
        Ok(Some(Shading {
            channels,
            shader: shader.clone(),
            samplers,
            images,
            uniform_blocks,
            storage_blocks,
            uniforms,
            defaults,
            work,
        }))
    }
}

impl Wiring<'_, '_> {
    fn connect(&mut self, sockets: &[Socket], map: &[Member]) -> Vec<Name> {
        self.check_keys(map, sockets.iter().flat_map(|socket| socket.names));
        for (index, Member { key, key_span, .. }) in
            map.iter().enumerate().filter(|_| !self.is_lenient)
        {
            let own = sockets.iter().find(|socket| socket.entry(&map[index..=index]).is_some());
            let why = match own {
                Some(own) if own.entry(&map[..index]).is_some() => {
                    format!("{} `{}` is given twice", own.what, own.names[0])
                }
                None if key.parse().is_ok_and(|number: u32| number > 0)
                    && !self.shader.mentions.contains(key) =>
                {
                    format!("`{}` has no binding {key}", self.shader.name)
                }
                _ => continue,
            };
            self.faults.add(Error::pipeline(why).at(key_span, ""));
        }
        sockets.iter().filter_map(|socket| self.resource(socket, socket.entry(map))).collect()
    }

    /// A key may name what the compiler dropped, but not what the source never had.
    fn check_keys<'k>(&mut self, map: &[Member], known: impl Iterator<Item = &'k String> + Clone) {
        for Member { key, key_span, .. } in map.iter().filter(|_| !self.is_lenient) {
            let root = key.split(['.', '[']).next().unwrap_or_default();
            if key.parse::<u32>().is_err()
                && !root.starts_with("iChannel")
                && !self.shader.mentions.iter().any(|name| name == root)
            {
                let unknown = Error::pipeline(format!("`{}` has no `{key}`", self.shader.name));
                self.faults.add(unknown.at(key_span, "").suggest(key, known.clone()));
            }
        }
    }

    /// The one that `given` names, or else the one that has one of the socket's own names.
    fn resource(&mut self, socket: &Socket, given: Option<&Node>) -> Option<Name> {
        let (lowering, all) = (self.lowering, &self.lowering.blueprint.resources);
        let names = match given {
            Some(given) => vec![self.faults.keep(given.text())?],
            None => socket.names.iter().map(String::as_str).collect(),
        };
        match names.iter().find(|name| all.contains_key(**name) || lowering.is_broken(name)) {
            Some(name) if lowering.is_broken(name) => self.is_broken = true,
            Some(name) => return Some(Name::from(*name)),
            None => {
                let (shader, what, own) = (&self.shader.name, socket.what, &socket.names[0]);
                let error = Error::pipeline(format!("`{shader}` has nothing for {what} `{own}`"))
                    .at_any(
                        given.map(|given| &given.span).or(socket.span),
                        format!("there is no buffer or texture `{}`", names[0]),
                    );
                self.faults.add(error.suggest(names[0], lowering.blueprint.names()));
            }
        }
        None
    }

    fn work(&mut self, work: &WorkSpec) -> Result<Work> {
        let params = self.lowering.params;
        let (targets, raster, geometry) = match work {
            WorkSpec::Draw { targets, raster, geometry } => (targets.clone(), *raster, &**geometry),
            WorkSpec::Dispatch(node) => {
                let groups = sizes(node, params)?;
                let whole = [0, 1, 2].map(|axis| groups.get(axis).copied().unwrap_or(1));
                return if (1..=3).contains(&groups.len()) {
                    Ok(Work::Dispatch(whole))
                } else {
                    Err(node.expected("1 to 3 counts of groups"))
                };
            }
        };
        let (inputs, count) = (&self.shader.interface.inputs, |node: &Node| size(node, params));
        let mut drawing = Drawing {
            targets,
            raster,
            count: Some(3),
            instances: None,
            feeds: Vec::new(),
            indices: None,
        };
        match (geometry, &inputs[..]) {
            (Geometry::WholeTarget(None), _) => {}
            (Geometry::WholeTarget(Some(corners)), [] | [_]) => {
                drawing.feeds.push(Feed {
                    buffer: corners.clone(),
                    offset: None,
                    width: None,
                    divisor: 0,
                });
                drawing.count = Some(4);
            }
            (Geometry::WholeTarget(_), [_, second, ..]) => {
                let error = Error::pipeline(
                    "without `draw`, a vertex shader has one input, for the target's corners",
                );
                return Err(error.at_any(second.span.as_ref(), ""));
            }
            (Geometry::Given(draw), _) => {
                [&draw.attributes, &draw.per_instance]
                    .iter()
                    .for_each(|map| self.check_keys(map, inputs.iter().map(|input| &input.name)));
                for input in inputs {
                    drawing.feeds.extend(self.feed(draw, input)?);
                }
                drawing.count = draw.count.as_ref().map(count).transpose()?;
                drawing.instances = draw.instances.as_ref().map(count).transpose()?;
                drawing.indices.clone_from(&draw.indices);
            }
        }
        self.is_broken |= drawing
            .targets
            .iter()
            .chain(&drawing.indices)
            .any(|name| self.lowering.is_broken(name));
        Ok(Work::Draw(drawing))
    }

    fn feed(&mut self, draw: &Draw, input: &Input) -> Result<Option<Feed>> {
        let socket = Socket::of_input(input);
        let (given, per_instance) = match (
            socket.entry(&draw.attributes),
            socket.entry(&draw.per_instance),
            draw.in_mesh(&input.name),
        ) {
            (Some(_), Some(again), _) => {
                return Err(Error::pipeline(format!(
                    "`{}` is given per vertex and per instance",
                    input.name
                ))
                .at(&again.span, ""));
            }
            (None, None, Some((vertices, offset, width))) => {
                return Ok(Some(Feed {
                    buffer: vertices.clone(),
                    offset: Some(offset),
                    width: Some(width),
                    divisor: 0,
                }));
            }
            // No buffer of the user's has a row for each of a mesh's vertices.
            (None, None, None) => (None, draw.mesh.is_some()),
            (vertex, instance, _) => (vertex.or(instance), instance.is_some()),
        };
        let (mut name, mut numbers) = (given, [None; 3]);
        if let Some(node @ Node { json: Json::Object(_), .. }) = given {
            let keys = ["buffer", "offset", "width", "divisor"];
            let fields = node.fields(
                "an attribute",
                &keys[..3 + usize::from(per_instance)],
                &mut self.faults,
            )?;
            name = Some(fields.need("buffer")?);
            for (number, key) in numbers.iter_mut().zip(&keys[1..]) {
                *number =
                    fields.get(key).map(|node| size(node, self.lowering.params)).transpose()?;
            }
        }
        let [offset, width, divisor] = numbers;
        let divisor =
            if per_instance { divisor.unwrap_or(1).clamp(1, u32::MAX as usize) as u32 } else { 0 };
        Ok(self.resource(&socket, name).map(|buffer| Feed { buffer, offset, width, divisor }))
    }
}
