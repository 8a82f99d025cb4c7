//! Shares memory-bound work among a few threads.

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// More threads than this add nothing once memory is the limit.
const MOST_WORKERS: usize = 16;
/// The fewest bytes that are worth a thread.
const SMALLEST_SHARE: usize = 512 << 10;
const LARGEST_SHARE: usize = 4 << 20;
/// Waking a thread can take this long, so a shorter wait is spent spinning.
const WAKING_TIME: Duration = Duration::from_micros(100);
const LINGERING_TIME: Duration = Duration::from_micros(700);

static WORKERS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS));

/// Apart from the application's own pool, which may be busy. The calling thread is a worker too.
static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let builder =
        ThreadPoolBuilder::new().num_threads(*WORKERS - 1).thread_name(|i| format!("gpuloom-{i}"));
    (*WORKERS > 1).then(|| builder.build().ok())?
});

pub fn workers() -> usize {
    *WORKERS
}

/// How many of `bytes` one thread should take at a time; never zero.
pub fn share_of(bytes: usize) -> usize {
    if bytes < 2 * SMALLEST_SHARE {
        return bytes.max(1);
    }
    bytes.div_ceil(workers()).next_multiple_of(SMALLEST_SHARE).min(LARGEST_SHARE)
}

/// Runs `work` on every item, until one fails. The calling thread takes part, so that work starts
/// before any other has woken.
pub fn spread<T, E: Send>(
    items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    spread_among(MOST_WORKERS, items, work)
}

/// [`spread`] on at most `threads` threads.
pub fn spread_among<T, E: Send>(
    threads: usize,
    mut items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let Some(pool) = (items.len() > 1).then(|| HELPERS.as_ref()).flatten() else {
        return items.try_for_each(work);
    };
    let helpers = items.len().min(workers()).min(threads) - 1;
    let (queue, finished) = (Mutex::new(Ok(items)), AtomicUsize::new(0));
    let next = || queue.lock().as_mut().ok()?.next();
    let drain = || {
        while let Some(item) = next() {
            if let Err(error) = work(item) {
                *queue.lock() = Err(error);
            }
        }
        finished.fetch_add(1, Relaxed);
    };
    pool.in_place_scope(|scope| {
        (0..helpers).for_each(|_| scope.spawn(|_| drain()));
        drain();
        let since = Instant::now();
        while finished.load(Relaxed) <= helpers && since.elapsed() < WAKING_TIME {
            std::hint::spin_loop();
        }
    });
    queue.into_inner().map(drop)
}

/// Keeps enough helpers for `bytes` awake a moment longer. A transfer of a few megabytes takes
/// less time than waking them does, and seldom comes alone.
pub fn linger(bytes: usize) {
    static UNTIL: Mutex<Option<Instant>> = Mutex::new(None);
    static AWAKE: AtomicUsize = AtomicUsize::new(0);
    let wanted = bytes.div_ceil(share_of(bytes)).min(workers() / 2).saturating_sub(1);
    let Some(pool) = (wanted > 0).then(|| HELPERS.as_ref()).flatten() else { return };
    *UNTIL.lock() = Some(Instant::now() + LINGERING_TIME);
    for _ in AWAKE.load(Relaxed)..wanted {
        AWAKE.fetch_add(1, Relaxed);
        pool.spawn(|| {
            while let Some(until) = { *UNTIL.lock() }.filter(|&until| Instant::now() < until) {
                while Instant::now() < until {
                    rayon::yield_now();
                }
            }
            AWAKE.fetch_sub(1, Relaxed);
        });
    }
}

pub fn zero(bytes: &mut [u8]) {
    let share = share_of(bytes.len());
    let Ok(()) = spread::<_, std::convert::Infallible>(bytes.chunks_mut(share), |part| {
        part.fill(0);
        Ok(())
    });
}
