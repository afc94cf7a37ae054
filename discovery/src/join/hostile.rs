//! Newcomers and inviters that mean harm.

use troc_hostile::fuzz_type;
use troc_model::codec::MAX_MESSAGE_BYTES;

#[test]
fn any_bytes_are_a_request_an_answer_or_an_error() {
    fuzz_type::<super::Request>(MAX_MESSAGE_BYTES);
    fuzz_type::<Result<super::Admission, String>>(MAX_MESSAGE_BYTES);
}
