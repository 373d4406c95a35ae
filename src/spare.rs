//! Lists that have served one record and are kept for the next, so that a record costs no allocation.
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
