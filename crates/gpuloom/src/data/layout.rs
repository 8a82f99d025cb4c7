//! Which number of a host array goes where in device memory, given the type that a kernel declares.

use super::dtype::Leaf;
use super::value::stray_field;
use super::{DType, Mismatch, Scalar, Shape};
use smallvec::SmallVec;

/// Device memory is a row of equal records. A layout says how each is made from host elements.
#[derive(Debug, Clone)]
pub(crate) struct Layout {
    /// The device type of a record. Vectors and structs that are merely a row of the host's
    /// scalars count as those scalars, which is why `float*` and `float4*` can share a buffer.
    pub element: DType,
    /// Host elements per record, taken along the last axis.
    pub group: usize,
    pub(super) lanes: SmallVec<Lane, 1>,
}

/// `count` numbers that follow one another on both sides.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Lane {
    /// Its offset counts from the start of the record's host elements, as if they were adjacent.
    pub host: Leaf,
    pub device: Leaf,
    pub count: usize,
}

impl Layout {
    /// The layout in which `host` arrays reach a pointer to `element`.
    pub fn new(host: &DType, shape: &Shape, element: &DType) -> Result<Layout, Mismatch> {
        let layout = Layout::for_reading(host, shape, element)?;
        match layout.lanes.iter().find(|l| l.host.scalar.is_float() && !l.device.scalar.is_float())
        {
            Some(lane) if shape.count() > 0 => Err(format!(
                "given {} values, which `{}` can't hold",
                lane.host.scalar.numpy_name(),
                lane.device.scalar.opencl_name()
            )),
            _ => Ok(layout),
        }
    }

    /// As [`Layout::new`], for data that only travels to the host, so integers may become floats.
    pub fn for_reading(host: &DType, shape: &Shape, element: &DType) -> Result<Layout, Mismatch> {
        let mut layout = Layout { element: element.clone(), group: 1, lanes: SmallVec::new() };
        match host.as_leaf() {
            Some(leaf) => layout.pair_scalars(leaf, shape)?,
            None => layout.pair(host, 0, element, 0)?,
        }
        Ok(layout)
    }

    /// The layout that keeps `host` elements as they are, but for their byte order.
    pub fn own(host: &DType) -> Layout {
        let element = match host.native() {
            DType::Complex(scalar) => DType::Vector(scalar, 2),
            other => other,
        };
        let mut layout = Layout { element, group: 1, lanes: SmallVec::new() };
        for leaf in host.leaves() {
            layout.push(leaf, Leaf { swapped: false, ..leaf });
        }
        layout
    }

    /// The layout that copies the bytes of `host` elements, whatever they mean.
    pub fn raw(host: &DType) -> Layout {
        let byte = Leaf { offset: 0, scalar: Scalar::U8, swapped: false };
        Layout {
            element: DType::Array(DType::BYTE.into(), host.size()),
            group: 1,
            lanes: [Lane { host: byte, device: byte, count: host.size() }].into(),
        }
    }

    pub fn record_bytes(&self) -> usize {
        self.element.size()
    }

    pub fn device_bytes(&self, shape: &Shape) -> usize {
        (shape.count() / self.group).saturating_mul(self.record_bytes())
    }

    /// Whether the two put a host array's numbers in the same places, as the same types.
    pub fn agrees_with(&self, other: &Layout) -> bool {
        self.group == other.group
            && self.record_bytes() == other.record_bytes()
            && self.lanes == other.lanes
    }

    /// Whether any number changes its type.
    pub fn converts(&self) -> bool {
        self.lanes.iter().any(|lane| lane.host.scalar != lane.device.scalar)
    }

    pub fn turns_integers_into_floats(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.host.scalar.is_float() && lane.device.scalar.is_float())
    }

    pub fn can_refuse_upload(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.host.scalar.always_fits(lane.device.scalar))
    }

    pub fn can_refuse_download(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.device.scalar.always_fits(lane.host.scalar))
    }

    /// Whether the bytes of a dense array of `host` are already the device's bytes.
    pub fn is_verbatim_for(&self, host: &DType) -> bool {
        self.group * host.size() == self.record_bytes()
            && self.lanes.iter().all(|lane| lane.host == lane.device)
    }

    /// Whether the lanes leave bytes of a record unwritten.
    pub fn has_padding(&self) -> bool {
        let mut end = 0;
        for lane in &self.lanes {
            if lane.device.offset != end {
                return true;
            }
            end += lane.count * lane.device.scalar.size();
        }
        end != self.record_bytes()
    }

    /// A plain array feeds each record from a stretch of its last axis.
    fn pair_scalars(&mut self, host: Leaf, shape: &Shape) -> Result<(), Mismatch> {
        let last_axis = shape.last().copied().unwrap_or(1);
        if let Some(device) = self.element.as_leaf() {
            self.push(host, device);
            return Ok(());
        }
        let device = match (&self.element, shape.len(), last_axis) {
            (DType::Vector(_, 3), 2.., 3) => self.element.leaves(),
            (DType::Vector(scalar, 3), 2.., 4) => DType::Vector(*scalar, 4).leaves(),
            (DType::Vector(_, 3), ..) if shape.count() == 0 => self.element.leaves(),
            (DType::Vector(_, 3), ..) => {
                return Err(format!("given shape {shape}; it needs rows of 3 or 4"));
            }
            (element, ..) => element.leaves(),
        };
        let Some(first) = device.first().filter(|a| device.iter().all(|b| a.scalar == b.scalar))
        else {
            return Err(format!(
                "given a plain {} array; fields of several types need a structured one",
                host.scalar.numpy_name()
            ));
        };
        if !last_axis.is_multiple_of(device.len()) && shape.count() > 0 {
            let lanes = device.len();
            return Err(format!("given shape {shape}, whose last axis doesn't divide by {lanes}"));
        }
        for (i, &leaf) in device.iter().enumerate() {
            self.push(Leaf { offset: i * host.scalar.size(), ..host }, leaf);
        }
        self.group = device.len();
        if self.lanes.len() == 1 && device.len() * first.scalar.size() == self.record_bytes() {
            (self.element, self.group, self.lanes[0].count) = (first.scalar.into(), 1, 1);
        }
        Ok(())
    }

    /// Pairs one host element or field with one on the device.
    fn pair(
        &mut self,
        host: &DType,
        host_offset: usize,
        device: &DType,
        device_offset: usize,
    ) -> Result<(), Mismatch> {
        match (host, device) {
            (DType::Struct(ours), DType::Struct(theirs)) => {
                let is_stray = |f: &&_| !ours.is_optional(f) && theirs.field(&f.name).is_none();
                if let Some(stray) = ours.fields.iter().find(is_stray) {
                    return Err(stray_field(&stray.name, theirs));
                }
                for field in &theirs.fields {
                    let given = match ours.field(&field.name) {
                        Some(given) => given,
                        None if theirs.is_optional(field) => continue,
                        None => return Err(format!("given no field `{}`", field.name)),
                    };
                    let (from, to) = (host_offset + given.offset, device_offset + field.offset);
                    self.pair(&given.dtype, from, &field.dtype, to).map_err(|why| {
                        let declared = field.dtype.opencl_name();
                        format!("whose field `{}` is `{declared}`, {why}", field.name)
                    })?;
                }
                Ok(())
            }
            (DType::Array(ours, count), DType::Array(theirs, same)) if count == same => (0..*count)
                .try_for_each(|i| {
                    let from = host_offset + i * ours.size();
                    self.pair(ours, from, theirs, device_offset + i * theirs.size())
                }),
            _ => {
                let ours = host.leaves();
                let theirs = match device {
                    DType::Vector(scalar, 3) if ours.len() == 4 => {
                        DType::Vector(*scalar, 4).leaves()
                    }
                    other => other.leaves(),
                };
                let alike =
                    |leaves: &[Leaf]| leaves.array_windows().all(|[a, b]| a.scalar == b.scalar);
                if ours.len() != theirs.len() || !alike(&ours) || !alike(&theirs) {
                    return Err(format!("given {host}"));
                }
                for (ours, theirs) in ours.into_iter().zip(theirs) {
                    self.push(
                        Leaf { offset: host_offset + ours.offset, ..ours },
                        Leaf { offset: device_offset + theirs.offset, ..theirs },
                    );
                }
                Ok(())
            }
        }
    }

    fn push(&mut self, host: Leaf, device: Leaf) {
        let after = |first: Leaf, count: usize| Leaf {
            offset: first.offset + count * first.scalar.size(),
            ..first
        };
        match self.lanes.last_mut() {
            Some(l) if after(l.host, l.count) == host && after(l.device, l.count) == device => {
                l.count += 1;
            }
            _ => self.lanes.push(Lane { host, device, count: 1 }),
        }
    }
}
