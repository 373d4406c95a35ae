use bytes::Bytes;

use super::*;
use crate::record::{Bookmark, Header, Partition, Position, Record};
use crate::seeds::seeds;
use strum::VariantArray;

const STAMP: Stamp =
    Stamp { producer: ProducerId { id: 7, epoch: 0 }, sequence: 0, is_transactional: true };

fn stored(records: &[Record], codec: Codec, base_offset: i64) -> Vec<u8> {
    let mut writer = BatchWriter::default();
    records.iter().for_each(|record| writer.append(record));
    let batch = writer.finish(codec, &mut Compressor::default());
    let mut bytes = [&batch.header(STAMP)[..], batch.body()].concat();
    bytes[..8].copy_from_slice(&base_offset.to_be_bytes());
    bytes
}

/// Takes `step` records at each reading.
fn read(
    mut set: RecordSet,
    from: i64,
    step: usize,
) -> Result<(Vec<Record<'static>>, i64), BatchError> {
    let (mut reader, mut records) = (BatchReader::new(false), Vec::new());
    let mut bookmark = Bookmark::at(Position::before(from));
    while !set.is_empty() && bookmark.position < Position::MAX {
        let goal = records.len().saturating_add(step);
        reader.read(
            &mut set,
            &Partition::new("t", 0),
            &mut bookmark,
            Position::MAX,
            |record, _| {
                if records.len() == goal {
                    return Visit::Left;
                }
                records.push(record.clone().into_owned());
                Visit::Taken
            },
        )?;
    }
    Ok((records, bookmark.position.next_offset()))
}

fn set(bytes: Vec<u8>) -> RecordSet {
    RecordSet::new(Bytes::from(bytes), Vec::new())
}

fn random_records(random: &mut fastrand::Rng, max_bytes: usize) -> Vec<Record<'static>> {
    let bytes = |random: &mut fastrand::Rng, max| {
        (random.u8(..8) > 0).then(|| vec![random.u8(..); random.usize(..max)].into())
    };
    let record = |offset| {
        let mut record = Record { topic: "t".into(), offset, ..Record::default() };
        record.timestamp =
            [None, Some(0), Some(i64::MAX), Some(random.i64(0..))][random.usize(..4)];
        record.key = bytes(random, 20);
        record.value = bytes(random, max_bytes);
        for _ in 0..random.u8(..4) {
            record.headers.push(Header {
                name: bytes(random, 3).unwrap_or_default(),
                value: bytes(random, 200),
            });
        }
        record
    };
    (0..20).map(record).collect()
}

#[test]
fn records_come_back_whole_in_every_codec_however_reading_is_cut_up() {
    for seed in 0..seeds(200) {
        let mut random = fastrand::Rng::with_seed(seed);
        let records = random_records(&mut random, if seed % 7 == 0 { 400_000 } else { 300 });
        let codec = Codec::VARIANTS[seed as usize % 5];
        let mut bytes =
            [stored(&records[..12], codec, 0), stored(&records[12..], codec, 12)].concat();
        bytes.extend(&stored(&records, codec, 20)[..random.usize(..70)]);
        let from = random.usize(..20);
        let found = read(set(bytes), from as i64, random.usize(1..30)).unwrap();
        assert!(found == (records[from..].to_vec(), 20), "seed {seed}");
    }
}

#[test]
fn damaged_bytes_never_panic() {
    for seed in 0..seeds(20_000) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes =
            stored(&random_records(&mut random, 30)[..3], Codec::VARIANTS[seed as usize % 5], 0);
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = [0, 1, 0x7f, 0xff, random.u8(..)][random.usize(..5)];
        }
        if let Ok((records, _)) = read(set(bytes), 0, 2) {
            assert!(records.is_sorted_by(|a, b| a.offset < b.offset), "seed {seed}");
        }
    }
}

#[test]
fn an_aborted_batch_is_passed_over() {
    let record = [Record::new("t", "v")];
    let bytes = [stored(&record, Codec::None, 0), stored(&record, Codec::None, 5)].concat();
    let aborted = vec![AbortedTransaction { producer_id: 7, first_offset: 5 }];
    let (records, position) = read(RecordSet::new(bytes.into(), aborted), 0, 9).unwrap();
    assert_eq!((records.len(), position), (1, 6));
}

#[test]
fn a_bomb_is_refused_by_name() {
    let large = Record::new("t", vec![0; 100_000_001]);
    let error = read(set(stored(&[large], Codec::Zstd, 3)), 0, 9).unwrap_err().to_string();
    assert!(error.contains("offset 3") && error.contains("past the limit of 100000000"), "{error}");

    let many = vec![Record::new("t", vec![0; 1 << 20]); 257];
    let error = read(set(stored(&many, Codec::Zstd, 0)), 257, 9).unwrap_err().to_string();
    assert!(error.contains("inflates past the limit of 256 MiB"), "{error}");
}

/// With a checksum that no longer holds, which these tests do not check.
fn with_body(batch: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let (header, body) = batch.split_at(header::HEADER_BYTES);
    let mut body = body.to_vec();
    edit(&mut body);
    let mut bytes = [header, &body].concat();
    let length = (bytes.len() - 12) as i32;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes
}

fn offsets(bytes: Vec<u8>) -> Vec<i64> {
    read(set(bytes), 0, 1).unwrap().0.iter().map(|record| record.offset).collect()
}

#[test]
fn records_whose_offset_deltas_are_unset_are_numbered_in_order() {
    let batch = stored(&vec![Record::new("t", "v"); 3], Codec::None, 5);
    let unset = with_body(&batch, |body| {
        let size = body.len() / 3;
        body.chunks_mut(size).for_each(|record| record[3] = 0);
    });
    assert_eq!(offsets(unset), [5, 6, 7]);
}

#[test]
fn padding_after_gzip_is_passed_over_and_a_second_member_is_not() {
    let records = vec![Record::new("t", "v"); 2];
    let padded = with_body(&stored(&records, Codec::Gzip, 0), |body| body.extend([0; 9]));
    assert_eq!(offsets(padded), [0, 1]);

    let plain = stored(&records, Codec::None, 0).split_off(header::HEADER_BYTES);
    let in_two = with_body(&stored(&records, Codec::Gzip, 0), |body| {
        let member = |part: &[u8]| Compressor::default().compress(Codec::Gzip, part.to_vec());
        *body = plain.chunks(5).flat_map(member).collect();
    });
    assert_eq!(offsets(in_two), [0, 1]);
}

#[test]
fn a_batch_that_cannot_be_read_is_passed_over_only_by_its_own_token() {
    let broken =
        with_body(&stored(&vec![Record::new("t", "v"); 3], Codec::Gzip, 5), |body| body.fill(7));
    let read_accepting = |entry: &str| {
        let (mut reader, mut bookmark) =
            (BatchReader::new(false).accepting(&[entry.into()]), Bookmark::default());
        let (set, partition) = (&mut set(broken.clone()), Partition::new("t", 0));
        let read =
            reader.read(set, &partition, &mut bookmark, Position::MAX, |_, _| unreachable!());
        read.map(|()| bookmark.position.next_offset()).map_err(|error| error.token().to_owned())
    };
    assert_eq!(read_accepting("t"), Err("t:0:5-7".into()));
    assert_eq!(read_accepting("t:0:5-7"), Ok(8));
}

#[test]
fn a_record_that_may_be_written_can_be_read() {
    let with_headers =
        |count| Record { headers: vec![Header::new("", ""); count], ..Record::new("t", "v") };
    let (most, too_many) = (with_headers(1_000_000), with_headers(1_000_001));
    assert!(why_unreadable(&most, most.size()).is_none() && why_unreadable(&too_many, 1).is_some());
    assert_eq!(offsets(stored(&[most], Codec::None, 0)), [0]);
}

#[test]
fn a_few_large_batches_keep_their_decoders_and_others_are_told_to_wait() {
    let batch = stored(&vec![Record::new("t", vec![0; 300_000]); 3], Codec::Lz4, 0);
    let (mut reader, mut sets) = (BatchReader::new(true), vec![set(batch); 5]);
    for set in &mut sets {
        let (partition, mut bookmark) = (Partition::new("t", 0), Bookmark::default());
        let first =
            |record: &Record, _| if record.offset == 0 { Visit::Taken } else { Visit::Left };
        reader.read(set, &partition, &mut bookmark, Position::MAX, first).unwrap();
    }
    let waiting: Vec<_> = sets.iter().map(|set| reader.would_waste_work(set)).collect();
    assert_eq!(waiting, [false, false, false, false, true]);
    sets.remove(0);
    assert!(!reader.would_waste_work(&sets[3]));
}
