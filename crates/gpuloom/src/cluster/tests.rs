use super::*;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};

/// A rank within this process.
struct Wire {
    rank: usize,
    to: Vec<Sender<(usize, Vec<u8>)>>,
    from: Receiver<(usize, Vec<u8>)>,
    /// Once set, Ctrl-C comes as it next listens.
    is_interrupted: Arc<AtomicBool>,
}

impl Communicator for Wire {
    fn rank_and_size(&self) -> (usize, usize) {
        (self.rank, self.to.len())
    }

    fn send(&mut self, to: usize, bytes: Vec<u8>) -> Result<()> {
        assert!(bytes.len() <= 65 << 20);
        let _ = self.to[to].send((self.rank, bytes));
        Ok(())
    }

    fn is_sending(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn receive(&mut self) -> Result<Option<(usize, Vec<u8>)>> {
        match self.is_interrupted.swap(false, SeqCst) {
            true => Err(crate::engine::interrupted()),
            false => Ok(self.from.try_recv().ok()),
        }
    }
}

fn on_ranks(size: usize, work: impl Fn(Cluster, &AtomicBool) + Sync) {
    let (to, from): (Vec<_>, Vec<_>) = (0..size).map(|_| channel()).unzip();
    std::thread::scope(|scope| {
        for (rank, from) in from.into_iter().enumerate() {
            let (flag, work) = (Arc::<AtomicBool>::default(), &work);
            let wire = Wire { rank, to: to.clone(), from, is_interrupted: flag.clone() };
            scope.spawn(move || work(Cluster::new(wire).unwrap(), &flag));
        }
    });
}

#[test]
fn messages_arrive_whole_whatever_their_size_and_topic() {
    let message = |bytes: usize| Vec::from_iter((0..bytes).map(|at| (at % 251) as u8));
    let sizes = [0, PIECE_BYTES, PIECE_BYTES + 1];
    on_ranks(2, |cluster, _| {
        if cluster.rank() == 1 {
            sizes.iter().for_each(|&size| cluster.send(0, Topic::Split, message(size)).unwrap());
        }
        assert_eq!(cluster.gather(Ok(cluster.rank())).unwrap(), [0, 1]);
        for size in sizes.into_iter().filter(|_| cluster.rank() == 0) {
            assert!(cluster.receive(1, Topic::Split).unwrap() == message(size));
        }
    });
}

#[test]
fn no_call_takes_the_messages_of_one_that_was_interrupted() {
    for victim in 0..2 {
        on_ranks(2, |cluster, is_interrupted| {
            is_interrupted.store(cluster.rank() == victim, SeqCst);
            let first = cluster.gather(Ok(1));
            if cluster.rank() == victim {
                assert_eq!(first.unwrap_err().kind(), ErrorKind::Interrupted);
            }
            let second = cluster.gather(Ok(2)).unwrap_err().to_string();
            assert!(second.contains(&format!("rank {victim} has left")), "{second}");
        });
    }
}

#[test]
fn a_lone_rank_goes_on_after_an_interrupt() {
    on_ranks(1, |cluster, is_interrupted| {
        is_interrupted.store(true, SeqCst);
        assert!(cluster.gather(Ok(1)).is_err());
        assert_eq!(cluster.gather(Ok(2)).unwrap(), [2]);
    });
}
