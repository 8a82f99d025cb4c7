use super::memory::Buffer;
use super::{Queue, Wish, open};
use crate::backend::Backend;
use crate::plan::{BufferId, Command, Driver, Pattern};

#[test]
fn passes_that_the_device_times_end_in_order() {
    let graphics = open(Wish::Fastest).unwrap();
    let mut queue = Queue::new(&graphics);
    queue.shares_host_memory = false;
    let (memory, mut held) = (Buffer::allocate(&graphics, 2).unwrap().unwrap(), [0; 2]);
    let fills = [(0, 7), (1, 9)].map(|(offset, byte)| Command::Fill {
        driver: Driver::OpenGl,
        buffer: BufferId(0),
        offset,
        bytes: 1,
        pattern: Pattern::new(&[byte]),
    });
    let ends = queue.submit_timed(&[&fills[..1], &fills[1..]], &[&memory]).unwrap();
    queue.read_now(&memory, 0, &mut held).unwrap();
    assert_eq!((ends.len(), ends.is_sorted(), held), (2, true, [7, 9]));
}
