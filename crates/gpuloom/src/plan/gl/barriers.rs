//! Memory barriers, derived from each resource's next use.
//!
//! OpenGL orders everything but a shader's own stores, to a storage block or an image. A later use
//! sees them only after a barrier with that use's bit, and they may overtake earlier uses unless a
//! barrier with their own bit stands between.

use super::Role;
use crate::plan::{BufferId, Command, Driver, Place};
use smallvec::SmallVec;
use std::fmt::{self, Display};

/// The bits of `glMemoryBarrier`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Barriers(pub u32);

const VERTICES: u32 = 0x1;
const INDICES: u32 = 0x2;
const UNIFORMS: u32 = 0x4;
const TEXTURE_FETCH: u32 = 0x8;
const IMAGES: u32 = 0x20;
const PIXEL_BUFFER: u32 = 0x80;
const TEXTURE_UPDATE: u32 = 0x100;
const BUFFER_UPDATE: u32 = 0x200;
const FRAMEBUFFER: u32 = 0x400;
const STORAGE: u32 = 0x2000;
/// A driver may copy a texture through a framebuffer.
const TEXTURE_COPY: u32 = TEXTURE_UPDATE | FRAMEBUFFER;

const NAMES: [(u32, &str); 10] = [
    (VERTICES, "vertices"),
    (INDICES, "indices"),
    (UNIFORMS, "uniform blocks"),
    (TEXTURE_FETCH, "sampling"),
    (IMAGES, "images"),
    (PIXEL_BUFFER, "pixel transfers"),
    (TEXTURE_UPDATE, "texture transfers"),
    (BUFFER_UPDATE, "buffer transfers"),
    (FRAMEBUFFER, "render targets"),
    (STORAGE, "storage blocks"),
];

impl Display for Barriers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = NAMES.iter().filter(|(bit, _)| self.0 & bit != 0).map(|(_, name)| *name);
        f.write_str(&names.collect::<Vec<_>>().join(", "))
    }
}

/// By buffer: its OpenGL buffer, then its textures.
#[derive(Default, Clone)]
pub(crate) struct Hazards(Vec<[Pending; 2]>);

#[derive(Default, Clone, Copy)]
struct Pending {
    /// The kinds of use that would miss the last store.
    unseen: u32,
    /// A command that used it may still be running.
    is_in_use: bool,
}

struct Access {
    buffer: BufferId,
    is_texture: bool,
    bits: u32,
    is_draw: bool,
    stores: bool,
}

impl Access {
    fn transfer(buffer: BufferId, place: Place, bits: u32) -> Option<Access> {
        let is_texture = matches!(place, Place::Texture(_) | Place::Sampled(..));
        (place.driver() == Some(Driver::OpenGl)).then_some(Access {
            buffer,
            is_texture,
            bits,
            is_draw: false,
            stores: false,
        })
    }
}

impl Hazards {
    /// Puts barriers between `commands` where they are needed.
    pub fn guard(&mut self, commands: &mut Vec<Command>) {
        let is_gl = |command: &Command| command.driver().is_none_or(|d| d == Driver::OpenGl);
        if commands.iter().any(is_gl) {
            for command in std::mem::replace(commands, Vec::with_capacity(2 * commands.len())) {
                commands.extend(self.before(&accesses(&command)));
                commands.push(command);
            }
        }
    }

    /// The barrier for the host to read or write `buffer` in `place`.
    pub fn before_transfer(&mut self, buffer: BufferId, place: Place) -> Option<Command> {
        let bits = if place == Place::GL { BUFFER_UPDATE } else { TEXTURE_COPY };
        self.before(Access::transfer(buffer, place, bits).as_slice())
    }

    fn pending(&mut self, access: &Access) -> &mut Pending {
        let index = access.buffer.0 as usize;
        self.0.resize(self.0.len().max(index + 1), <_>::default());
        &mut self.0[index][usize::from(access.is_texture)]
    }

    fn before(&mut self, accesses: &[Access]) -> Option<Command> {
        let bits = accesses.iter().fold(0, |bits, access| {
            let pending = self.pending(access);
            let may_overtake = access.stores && pending.is_in_use;
            bits | if may_overtake { access.bits } else { access.bits & pending.unseen }
        });
        // A barrier holds for every resource.
        for both in self.0.iter_mut().filter(|_| bits != 0) {
            for (pending, store) in both.iter_mut().zip([STORAGE, IMAGES]) {
                pending.unseen &= !bits;
                pending.is_in_use &= bits & store == 0;
            }
        }
        for access in accesses {
            let pending = self.pending(access);
            pending.is_in_use = true;
            pending.unseen |= match access.bits {
                _ if access.stores => u32::MAX,
                // Mesa's llvmpipe lets a copy overtake a draw that only reads a storage block.
                STORAGE if access.is_draw => BUFFER_UPDATE | PIXEL_BUFFER,
                _ => 0,
            };
        }
        (bits != 0).then_some(Command::Barrier(Barriers(bits)))
    }
}

fn accesses(command: &Command) -> SmallVec<Access, 4> {
    let in_buffer = |buffer, driver| Access::transfer(buffer, Place::Device(driver), BUFFER_UPDATE);
    let transfers: SmallVec<_, 2> = match *command {
        Command::Launch(_) | Command::Barrier(_) => SmallVec::new(),
        Command::Fill { driver, buffer, .. } => [in_buffer(buffer, driver)].into(),
        Command::Copy { driver, from, to, .. } => {
            [from, to].map(|end| in_buffer(end.0, driver)).into()
        }
        Command::CopyTexture { from, to, place } => {
            [from, to].map(|end| Access::transfer(end, place, TEXTURE_COPY)).into()
        }
        Command::Move { buffer, from, to, .. } => [(from, to), (to, from)]
            .map(|(place, other)| match (place, other) {
                (Place::Texture(_) | Place::Sampled(..), _) => {
                    Access::transfer(buffer, place, TEXTURE_UPDATE)
                }
                (_, Place::Texture(_) | Place::Sampled(..)) => {
                    Access::transfer(buffer, place, PIXEL_BUFFER)
                }
                _ => Access::transfer(buffer, place, BUFFER_UPDATE),
            })
            .into(),
        Command::Shade(ref pass) => {
            let stores_targets = pass.shade.shader.stores_targets;
            let is_draw = matches!(pass.shade.job, super::Job::Draw { .. }) && !stores_targets;
            let access = |(role, buffer, place, _): (&Role, _, _, _)| {
                let (bits, stores) = match *role {
                    // What a pass writes while it reads it is copied first.
                    Role::Sampler { .. } if pass.needs_snapshot(buffer, place) => {
                        (TEXTURE_FETCH | TEXTURE_COPY, false)
                    }
                    Role::Image { may_write: false, .. } if pass.needs_snapshot(buffer, place) => {
                        (IMAGES | TEXTURE_COPY, false)
                    }
                    Role::Sampler { .. } => (TEXTURE_FETCH, false),
                    Role::Image { may_write, .. } => (IMAGES, may_write),
                    Role::UniformBlock { .. } => (UNIFORMS, false),
                    Role::StorageBlock { may_write, .. } => (STORAGE, may_write),
                    Role::Vertices(_) => (VERTICES, false),
                    Role::Indices(_) => (INDICES, false),
                    Role::Target { .. } if stores_targets => (IMAGES, true),
                    Role::Target { .. } => (FRAMEBUFFER, false),
                };
                Access { buffer, is_texture: place != Place::GL, bits, is_draw, stores }
            };
            return pass.uses().map(access).collect();
        }
    };
    transfers.into_iter().flatten().collect()
}
