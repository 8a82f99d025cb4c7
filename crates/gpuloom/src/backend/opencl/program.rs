//! Building programs, and making their kernels.

use super::device::{Device, number, text};
use super::status::{Owned, Status};
use crate::backend::cuda::ptx;
use crate::error::{Error, Result};
use crate::plan::{Code, Limits};
use crate::source::Signature;
use cl3::info_type::InfoType;
use cl3::{device as cl, error_codes as code, kernel, program};
use parking_lot::Mutex;
use std::ffi::CString;

pub struct Program {
    object: Owned,
    device: &'static Device,
}

/// Locked from setting its arguments until it is queued.
pub(super) type Kernel = Mutex<Owned>;

impl Program {
    /// The inner error is the compiler's log.
    pub fn from_source(
        device: &'static Device,
        source: &str,
        flags: &str,
    ) -> Result<Result<Self, String>> {
        // An empty text would be taken for one that ends in a null byte.
        let source = if source.is_empty() { "\n" } else { source };
        let (context, _turn) = (device.context()?, device.turn());
        let raw = program::create_program_with_source(context.raw, &[source]);
        Program::build(device, raw.during("create a program")?, flags)
    }

    /// `None` if the driver doesn't accept the binary.
    pub fn from_binary(device: &'static Device, binary: &[u8], flags: &str) -> Option<Self> {
        let (context, _turn) = (device.context().ok()?, device.turn());
        // SAFETY: the device belongs to the context.
        let raw =
            unsafe { program::create_program_with_binary(context.raw, &[device.id()], &[binary]) };
        Program::build(device, raw.ok()?, flags).ok()?.ok()
    }

    fn build(
        device: &'static Device,
        raw: cl3::types::cl_program,
        flags: &str,
    ) -> Result<Result<Self, String>> {
        // SAFETY: the program is new.
        let object = unsafe { Owned::new(raw, program::release_program) };
        let refuse_flags =
            || Error::build(format!("the compiler doesn't accept the options `{flags}`"));
        let options = CString::new(flags).map_err(|_| refuse_flags())?;
        match program::build_program(raw, &[device.id()], &options, None, std::ptr::null_mut()) {
            Err(code::CL_INVALID_BUILD_OPTIONS) => Err(refuse_flags()),
            // NVIDIA reports a missing function as a bad binary.
            Err(code::CL_BUILD_PROGRAM_FAILURE | code::CL_INVALID_BINARY) => {
                let log = program::get_program_build_data(
                    raw,
                    device.id(),
                    program::CL_PROGRAM_BUILD_LOG,
                );
                Ok(Err(text(log)))
            }
            status => status.during("build a program").map(|()| Ok(Program { object, device })),
        }
    }

    /// What [`Program::from_binary`] takes. On NVIDIA's devices it is PTX.
    pub fn binary(&self) -> Option<Vec<u8>> {
        let _turn = self.object.turn();
        match program::get_program_info(self.object.raw, program::CL_PROGRAM_BINARIES) {
            Ok(InfoType::VecVecUchar(mut binaries)) => binaries.pop().filter(|b| !b.is_empty()),
            _ => None,
        }
    }

    pub(super) fn create_kernel(&self, name: &str) -> Result<Owned> {
        let create = |name: String| {
            let name = CString::new(name).map_err(|_| code::CL_INVALID_KERNEL_NAME)?;
            kernel::create_kernel(self.object.raw, &name)
        };
        // PoCL renames a kernel that is named like a built-in function.
        let raw = create(name.into()).or_else(|_| create(format!("_cl_{name}")));
        let raw = raw.during(&format!("find kernel `{name}`"))?;
        // SAFETY: the kernel is new. It keeps its program alive.
        Ok(unsafe { Owned::new(raw, kernel::release_kernel) })
    }

    pub fn kernel(&self, signature: &Signature) -> Result<Code> {
        let _turn = self.object.turn();
        let (device, object) = (self.device, self.create_kernel(&signature.name)?);
        let params: u32 = number(kernel::get_kernel_data(object.raw, kernel::CL_KERNEL_NUM_ARGS));
        if params as usize != signature.params.len() {
            return Err(Error::build(format!(
                "the compiler finds {params} parameters in this kernel"
            ))
            .at(&signature.span, format!("gpuloom reads {}", signature.params.len())));
        }
        let ask = |key| kernel::get_kernel_work_group_data(object.raw, device.id(), key);
        let required: [usize; 3] = number(ask(kernel::CL_KERNEL_COMPILE_WORK_GROUP_SIZE));
        let own_local_bytes: u64 = number(ask(kernel::CL_KERNEL_LOCAL_MEM_SIZE));
        let limits = Limits {
            // NVIDIA answers 256 for every kernel, and then runs larger groups.
            group_items: match device.is_nvidia {
                true => device.ask(cl::CL_DEVICE_MAX_WORK_GROUP_SIZE),
                false => number(ask(kernel::CL_KERNEL_WORK_GROUP_SIZE)),
            },
            group_sides: device.ask(cl::CL_DEVICE_MAX_WORK_ITEM_SIZES),
            global_sides: match (device.is_nvidia, device.ask::<u32>(cl::CL_DEVICE_ADDRESS_BITS)) {
                (true, _) => ptx::global_sides(signature),
                (false, 32) => [u32::MAX as usize; 3],
                (false, _) => [usize::MAX; 3],
            },
            largest_offset: if device.is_nvidia { ptx::LARGEST_OFFSET } else { usize::MAX },
            required: (required[0] > 0).then_some(required),
            local_bytes: device
                .ask::<u64>(cl::CL_DEVICE_LOCAL_MEM_SIZE)
                .saturating_sub(own_local_bytes) as usize,
            compute_units: device.ask::<u32>(cl::CL_DEVICE_MAX_COMPUTE_UNITS).max(1) as usize,
            is_cpu: device.is_cpu,
            masks_items: false,
        };
        Ok(Code { limits, handle: Box::new(Kernel::new(object)) })
    }
}
