//! Memory that has served one record or batch and is kept for the next.
//!
//! Readers return plain `Vec`s that borrow from their record, so no reader or processor can own them.

use std::cell::RefCell;
use std::thread::LocalKey;

use crate::record::Header;

/// One record needs no more of each type at a time.
const MAX_LISTS: usize = 4;
/// A larger one is freed, so that one large record does not hold its memory for good.
const MAX_BYTES: usize = 128 << 10;

type Spares<T> = RefCell<Vec<Vec<T>>>;

thread_local! {
    pub(crate) static HEADERS: Spares<Header<'static>> = const { RefCell::new(Vec::new()) };
    pub(crate) static MAP_ENTRIES: Spares<(&'static [u8], &'static [u8])> = const { RefCell::new(Vec::new()) };
    pub(crate) static BYTES: Spares<u8> = const { RefCell::new(Vec::new()) };
}

/// An empty list, with room if one was kept.
#[inline(always)]
pub(crate) fn take<T>(spares: &'static LocalKey<Spares<T>>) -> Vec<T> {
    spares.with_borrow_mut(Vec::pop).unwrap_or_default()
}

/// `Borrowing` is `T` with a shorter lifetime.
#[inline(always)]
pub(crate) fn keep<T, Borrowing>(spares: &'static LocalKey<Spares<T>>, mut list: Vec<Borrowing>) {
    if (1..=MAX_BYTES).contains(&(list.capacity() * size_of::<T>())) {
        list.clear();
        // Collecting keeps the allocation where the sizes agree, and changes the lifetime without `unsafe`.
        let empty = list.into_iter().map(|_| unreachable!("the list is empty")).collect();
        spares.with_borrow_mut(|kept| kept.extend((kept.len() < MAX_LISTS).then_some(empty)));
    }
}

/// glibc gives large blocks back to the kernel, and faulting them in again took a tenth of the CPU.
/// It stops doing so below the size of any block, up to 32 MiB, that it has once seen freed.
pub(crate) fn keep_freed_memory(bytes: usize) {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(bytes.min(30 << 20))));
}
