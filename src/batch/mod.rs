//! Kafka's record batches: bytes in and bytes out, with no client, clock or network.
//!
//! A batch is inflated in bounded steps, so memory follows the largest record and not the batch.

mod aborted;
mod codec;
mod compress;
mod copy;
mod decoders;
mod header;
mod inflate;
mod legacy;
mod read;
mod set;
#[cfg(test)]
mod tests;
mod varint;
mod visit;
mod write;

pub(crate) use self::aborted::AbortedTransaction;
pub(crate) use self::codec::Codec;
pub(crate) use self::compress::Compressor;
pub(crate) use self::copy::BatchCopier;
pub(crate) use self::header::{ProducerId, Stamp};
pub(crate) use self::read::{BatchError, BatchReader, why_unreadable};
pub(crate) use self::set::RecordSet;
pub(crate) use self::visit::{Storage, Visit};
pub(crate) use self::write::{BatchWriter, RecordBatch};
