//! Gives buffers memory where they are needed, and brings their contents there.

use super::Engine;
use super::executor::execute;
use super::store::Backing;
use super::transfer::blame;
use crate::backend::gl::{Sampled, Texture};
use crate::error::{Error, Result};
use crate::plan::gl::{SampledFormat, TextureFormat};
use crate::plan::{BufferId, Command, Driver, Place, Resource};

impl Engine {
    pub(super) fn is_exported(&self, buffer: BufferId) -> bool {
        let memory = self.store.find(buffer, Place::Device(Driver::Cuda));
        memory.is_some_and(|memory| std::sync::Arc::strong_count(memory) > 1)
    }

    pub(super) fn describe(&self, buffer: BufferId) -> String {
        format!("buffer `{}`", self.resources.name_of(buffer))
    }

    /// Gives buffers their device types, converting what they hold: all of them, or none.
    pub(super) fn settle(
        &mut self,
        settled: Vec<(BufferId, Resource)>,
        driver: Driver,
    ) -> Result<()> {
        let mut converted = Vec::new();
        for (buffer, new) in &settled {
            let old = &self.resources[*buffer];
            if old.current.is_empty() || new.layout.agrees_with(&old.layout) {
                continue;
            }
            let downloaded = match old.current[..] {
                [Place::Host] => None,
                _ => Some(self.read_buffer(*buffer)?),
            };
            let name = self.describe(*buffer);
            let link = self.links.get(driver)?;
            let memory = link.allocate(new.device_bytes(), &|| name.clone())?;
            if let Some(contents) = downloaded.as_ref().or(self.store.held(*buffer).host.as_ref()) {
                let element = new.layout.element.opencl_name();
                let refuse =
                    |why| Error::argument(format!("{name} can't become `{element}`: {why}"));
                let uploaded = link.upload(&contents.into(), &new.layout, &memory, 0);
                uploaded
                    .map_err(|error| blame(error, refuse))
                    .inspect_err(|_| _ = link.timeline.finish())?;
            }
            converted.push((*buffer, memory));
        }
        for (buffer, mut new) in settled {
            new.current = self.resources[buffer].current.clone();
            if !new.layout.agrees_with(&self.resources[buffer].layout) {
                self.store.clear(buffer, &self.links);
            }
            self.resources[buffer] = new;
        }
        for (buffer, memory) in converted {
            self.store.add(buffer, Place::Device(driver), Backing::Pooled(memory));
            self.resources[buffer].written_at(Place::Device(driver));
        }
        Ok(())
    }

    /// Makes sure that `buffer` has memory in `places`, and wherever it passes on the way there.
    pub(super) fn provide_all(
        &mut self,
        buffer: BufferId,
        places: impl Iterator<Item = Place> + Clone,
    ) -> Result<()> {
        places.clone().try_for_each(|place| self.provide(buffer, place))?;
        let mut all = places.chain(self.resources[buffer].current.iter().copied());
        let texture = all.clone().find(|place| matches!(place, Place::Texture(_)));
        match texture.is_some_and(|texture| all.any(|place| place != texture)) {
            true => self.provide(buffer, Place::GL),
            false => Ok(()),
        }
    }

    /// Makes sure that `buffer` has memory at `place`, and no longer waits on the host.
    pub(super) fn provide(&mut self, buffer: BufferId, place: Place) -> Result<()> {
        let Some(driver) = place.driver().filter(|_| self.store.find(buffer, place).is_none())
        else {
            return Ok(());
        };
        if let Place::Image(axes, texel) = place {
            self.provide(buffer, Place::OPENCL)?;
            let format = self.resources[buffer].image_format(axes, texel);
            let image = self.links.get(driver)?.backend().allocate_image(&format)?;
            self.store.add(buffer, place, Backing::Unpooled(image.into()));
            return Ok(());
        }
        let link = self.links.get(driver)?;
        if let (Place::Texture(texel), Some(graphics)) = (place, &self.links.graphics) {
            let format =
                TextureFormat::of(&self.resources[buffer], Some(texel)).map_err(Error::argument)?;
            self.store.add(
                buffer,
                place,
                Backing::Unpooled(Texture::allocate(graphics, format)?.into()),
            );
            link.count_allocation();
            return Ok(());
        }
        if let (Place::Sampled(kind, texel), Some(graphics)) = (place, &self.links.graphics) {
            let format = SampledFormat::of(&self.resources[buffer], kind, texel);
            let memory = Sampled::allocate(graphics, format.map_err(Error::argument)?)?;
            self.store.add(buffer, place, Backing::Unpooled(memory.into()));
            link.count_allocation();
            return self.provide(buffer, Place::GL);
        }
        let memory =
            link.allocate(self.resources[buffer].device_bytes(), &|| self.describe(buffer))?;
        let held = self.store.held(buffer);
        if let Some(contents) = &held.host {
            link.upload(&contents.into(), &self.resources[buffer].layout, &memory, 0)?;
            self.resources[buffer].written_at(place);
            held.host = None;
        }
        self.store.add(buffer, place, Backing::Pooled(memory));
        Ok(())
    }

    /// Brings a buffer's contents to a driver's own memory: where they are, if they are in one.
    pub(super) fn bring_to_a_driver(&mut self, buffer: BufferId) -> Result<Driver> {
        let mut drivers = self.resources[buffer].current.iter().filter_map(|place| place.driver());
        let driver = drivers.next().unwrap_or(self.home_of(&self.resources[buffer]));
        self.bring(buffer, driver).map(|()| driver)
    }

    pub(super) fn bring(&mut self, buffer: BufferId, driver: Driver) -> Result<()> {
        self.bring_to(buffer, Place::Device(driver))
    }

    /// Makes a buffer current in `place`, ready to be copied from there.
    pub(super) fn bring_to(&mut self, buffer: BufferId, place: Place) -> Result<()> {
        self.provide_all(buffer, [place].into_iter())?;
        let mut commands = Vec::new();
        self.resources[buffer].make_current(buffer, place, &mut commands);
        self.carry_out(commands, buffer, place)
    }

    /// Runs `commands`, and whatever must come before a transfer of `buffer` in `place`.
    pub(super) fn carry_out(
        &mut self,
        mut commands: Vec<Command>,
        buffer: BufferId,
        place: Place,
    ) -> Result<()> {
        self.resources.hazards.guard(&mut commands);
        commands.extend(self.resources.hazards.before_transfer(buffer, place));
        execute(&commands, &self.links, &self.store, false)
    }
}
