//! Shares memory-bound work among a few threads.

use parking_lot::Mutex;

/// More threads than this add nothing once memory is the limit.
const MOST_WORKERS: usize = 16;
/// Below this many bytes, waking a thread costs more than it saves.
const WORTH_THREADS: usize = 1 << 20;

pub fn workers() -> usize {
    rayon::current_num_threads().min(MOST_WORKERS)
}

/// How many of `bytes` one thread should take at a time; never zero.
pub fn share_of(bytes: usize) -> usize {
    if bytes < WORTH_THREADS {
        return bytes.max(1);
    }
    bytes.div_ceil(workers()).next_multiple_of(WORTH_THREADS / 4).min(4 * WORTH_THREADS)
}

/// Runs `work` on every item, until one fails. The calling thread takes part, so that work starts
/// before any other has woken.
pub fn spread<T, E: Send>(
    mut items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    if items.len() < 2 {
        return items.try_for_each(work);
    }
    let helpers = items.len().min(workers()) - 1;
    let queue = Mutex::new(Ok(items));
    let next = || queue.lock().as_mut().ok()?.next();
    let drain = || {
        while let Some(item) = next() {
            if let Err(error) = work(item) {
                *queue.lock() = Err(error);
            }
        }
    };
    rayon::in_place_scope(|scope| {
        (0..helpers).for_each(|_| scope.spawn(|_| drain()));
        drain();
    });
    queue.into_inner().map(drop)
}

pub fn zero(bytes: &mut [u8]) {
    let share = share_of(bytes.len());
    let Ok(()) = spread::<_, std::convert::Infallible>(bytes.chunks_mut(share), |part| {
        part.fill(0);
        Ok(())
    });
}
