//! One round of one pass as commands, after the moves that make its buffers current.

use super::bind::{Pass, fill_pattern};
use super::command::{Binding, Launch};
use super::gl::{Invocation, Role, Shade};
use super::scope::Clock;
use super::{BufferId, Call, Command, Driver, Pattern, Place, Resources, refusal};
use crate::error::{Error, Result};
use std::sync::Arc;

/// Loops are the caller's to unroll, and give nothing here.
pub(super) fn lower(
    pass: &Pass,
    clock: Clock,
    resources: &mut Resources,
    out: &mut Vec<Command>,
) -> Result<()> {
    match *pass {
        Pass::Launch(ref launch) => return lower_launch(launch, clock, resources, out),
        Pass::Shade(ref shade) => return lower_shade(shade, clock, resources, out),
        Pass::Swap(a, b) => resources.swap(a, b),
        Pass::Copy { place, from, to } => {
            let (from, to) = (resources.buffer(from), resources.buffer(to));
            let bytes = resources[from].device_bytes();
            if from != to && bytes > 0 {
                resources[from].make_current(from, place, out);
                resources[to].written_at(place);
                out.push(match place {
                    Place::Device(driver) => {
                        Command::Copy { driver, from: (from, 0), to: (to, 0), bytes }
                    }
                    _ => Command::CopyTexture { from, to, place },
                });
            }
        }
        Pass::Fill { driver, slot, ref value } => {
            let buffer = resources.buffer(slot);
            let resource = &mut resources[buffer];
            let pattern = fill_pattern(resource, value).map_err(Error::argument)?;
            fill_commands(driver, buffer, resource.device_bytes(), &pattern, out);
            resource.written_at(Place::Device(driver));
        }
        Pass::Repeat { .. } | Pass::Every { .. } => {}
    }
    Ok(())
}

fn lower_launch(
    launch: &Arc<Launch>,
    clock: Clock,
    resources: &mut Resources,
    out: &mut Vec<Command>,
) -> Result<()> {
    let signature = &launch.kernel.signature;
    let mut call = Call::of(launch);
    for (binding, param) in launch.bindings.iter().zip(&signature.params) {
        match *binding {
            Binding::Buffer { slot, place, .. } => {
                let buffer = resources.buffer(slot);
                resources[buffer].make_current(buffer, place, out);
                call.buffers.push(buffer);
            }
            Binding::Counter(counter, scalar) => {
                call.counts.push(
                    clock
                        .read(counter)
                        .encode(&scalar.into())
                        .map_err(|why| refusal(signature, param, &why))?,
                );
            }
            _ => {}
        }
    }
    for binding in &launch.bindings {
        if let Binding::Buffer { slot, place, may_write: true } = *binding {
            let buffer = resources.buffer(slot);
            resources[buffer].written_at(place);
        }
    }
    out.push(Command::Launch(call));
    Ok(())
}

fn lower_shade(
    shade: &Arc<Shade>,
    clock: Clock,
    resources: &mut Resources,
    out: &mut Vec<Command>,
) -> Result<()> {
    let mut pass =
        Invocation { shade: shade.clone(), buffers: <_>::default(), counts: <_>::default() };
    for (binding, uniform) in shade.uniforms.iter().zip(&shade.shader.interface.uniforms) {
        if let Binding::Counter(counter, scalar) = *binding {
            let refuse = |why| Error::argument(format!("uniform `{}` is {why}", uniform.name));
            pass.counts.push(clock.read(counter).encode(&scalar.into()).map_err(refuse)?);
        }
    }
    for used in &shade.uses {
        let buffer = resources.buffer(used.slot);
        if used.role != (Role::Target { is_replaced: true }) {
            resources[buffer].make_current(buffer, used.place, out);
        }
        pass.buffers.push((buffer, resources[buffer].device_bytes()));
    }
    for (_, buffer, place, _) in pass.uses().filter(|(role, ..)| role.may_write()) {
        resources[buffer].written_at(place);
    }
    out.push(Command::Shade(pass));
    Ok(())
}

/// Drivers repeat only short patterns; a longer one is written once and then doubled.
fn fill_commands(
    driver: Driver,
    buffer: BufferId,
    bytes: usize,
    pattern: &[u8],
    commands: &mut Vec<Command>,
) {
    if bytes == 0 {
        return;
    }
    let fill = |offset, bytes, word| Command::Fill {
        driver,
        buffer,
        offset,
        bytes,
        pattern: Pattern::new(word),
    };
    let mut widths = [4, 2, 1].into_iter().filter(|&width| pattern.len().is_multiple_of(width));
    let widest = widths.next().unwrap_or(1);
    if pattern.chunks(widest).all(|word| *word == pattern[..widest]) {
        return commands.push(fill(0, bytes, &pattern[..widest]));
    }
    commands
        .extend(pattern.chunks(widest).enumerate().map(|(i, word)| fill(i * widest, widest, word)));
    let mut done = pattern.len();
    while done < bytes {
        let more = done.min(bytes - done);
        commands.push(Command::Copy { driver, from: (buffer, 0), to: (buffer, done), bytes: more });
        done += more;
    }
}
