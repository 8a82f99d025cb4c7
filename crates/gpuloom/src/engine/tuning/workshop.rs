//! Compiles variants beside the run, when they are likely to pay.

use super::Mode;
use crate::engine::compile::Toolchain;
use crate::plan::Kernel;
use crate::plan::tuning::Budget;
use std::sync::{Arc, OnceLock};
use std::thread::{Builder, JoinHandle};

/// The work after which a GPU's variant is built. It costs the run nothing, but ending waits for it.
const GPU_SECONDS: f64 = 0.2;
/// What compiling takes from a CPU device.
const CPU_SECONDS: f64 = 0.4;
/// How much less one from the cache costs.
const CACHE_DISCOUNT: f64 = 20.0;

/// A variant, or why there is none, once the compiler has finished.
pub(super) type Order = Arc<OnceLock<Result<Arc<Kernel>, String>>>;

/// What is known of the cost of a variant.
#[derive(Clone, Copy)]
pub(super) struct Quote {
    /// To compile it, if its program is a slow one.
    pub seconds: f64,
    pub is_cached: bool,
}

pub(super) struct Workshop {
    pub mode: Mode,
    threads: Vec<JoinHandle<()>>,
}

impl Workshop {
    pub fn new(mode: Mode) -> Workshop {
        Workshop { mode, threads: Vec::new() }
    }

    /// False if not even a cached variant would be.
    pub fn could_be_worthwhile(&self, budget: &Budget) -> bool {
        self.mode == Mode::Eager || budget.work() >= GPU_SECONDS / CACHE_DISCOUNT
    }

    /// Whether to order a variant now. If so, it is paid for.
    pub fn is_worthwhile(&mut self, budget: &mut Budget, quote: Quote, is_cpu: bool) -> bool {
        let price = quote.seconds.max(if is_cpu { CPU_SECONDS } else { GPU_SECONDS });
        let price = if quote.is_cached { price / CACHE_DISCOUNT } else { price };
        let is_earned = if is_cpu { budget.allows(price) } else { budget.work() >= price };
        if self.mode == Mode::Thrifty && !is_earned {
            return false;
        }
        self.threads
            .extract_if(.., |thread| thread.is_finished())
            .for_each(|ended| _ = ended.join());
        let is_free = self.threads.len() < if is_cpu { 1 } else { 2 };
        if is_free && is_cpu {
            // The driver compiles the rest in the first trial, which is charged by its time.
            budget.spend(price / 4.0);
        }
        is_free
    }

    pub fn order(
        &mut self,
        toolchain: &Toolchain,
        build: impl FnOnce(&Toolchain) -> Result<Arc<Kernel>, String> + Send + 'static,
    ) -> Order {
        let (order, toolchain) = (Order::default(), toolchain.clone());
        let delivery = order.clone();
        let work = move || _ = delivery.set(build(&toolchain));
        // Compilers recurse deeply.
        match Builder::new().name("gpuloom-compiler".into()).stack_size(16 << 20).spawn(work) {
            Ok(thread) if self.mode == Mode::Eager => _ = thread.join(),
            Ok(thread) => self.threads.push(thread),
            Err(error) => _ = order.set(Err(error.to_string())),
        }
        order
    }
}

impl Drop for Workshop {
    /// A driver that is unloaded while it compiles would crash.
    fn drop(&mut self) {
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
