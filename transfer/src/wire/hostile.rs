//! Requests and answers from a data manager that means harm.

use std::io::Cursor;

use troc_hostile::{fuzz_type, peak_bytes};

use super::*;
use crate::crowd::Direction;
use crate::ftp::Login;
use crate::swarm::{Description, Invitation};

#[test]
fn any_bytes_are_a_request_or_an_error() {
    fuzz_type::<Request>(MAX_FRAME_BYTES);
    fuzz_type::<Ask>(MAX_FRAME_BYTES);
    fuzz_type::<Update>(MAX_FRAME_BYTES);
    fuzz_type::<Direction>(MAX_FRAME_BYTES);
    fuzz_type::<Description>(MAX_FRAME_BYTES);
}

#[test]
fn any_bytes_are_an_answer_or_an_error() {
    fuzz_type::<Reply<()>>(MAX_FRAME_BYTES);
    fuzz_type::<Reply<u16>>(MAX_FRAME_BYTES);
    fuzz_type::<Reply<Stat>>(MAX_FRAME_BYTES);
    fuzz_type::<Reply<Option<Digest>>>(MAX_FRAME_BYTES);
    fuzz_type::<Reply<Option<Login>>>(MAX_FRAME_BYTES);
    fuzz_type::<Reply<Metainfo>>(MAX_FRAME_BYTES);
    fuzz_type::<Reply<Invitation>>(MAX_FRAME_BYTES);
}

#[test]
fn whatever_length_a_frame_claims_it_takes_no_more_than_the_largest() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let most = MAX_FRAME_BYTES as u32;
    for claimed in [0, 99, 100, 101, most, most + 1, 1 << 31, u32::MAX] {
        let stream = Cursor::new([&claimed.to_be_bytes()[..], &[0; 100]].concat());
        let mut wire = Wire::new(Box::new(stream), Duration::from_secs(60));
        let (peak, frame) = peak_bytes(|| runtime.block_on(wire.receive_bytes()));
        assert_eq!(frame.ok().map(|frame| frame.len() as u32), (claimed <= 100).then_some(claimed));
        assert!(peak < MAX_FRAME_BYTES + (32 << 10), "{claimed}: {peak}");
    }
}
