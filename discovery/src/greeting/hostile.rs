//! Greetings from a stranger that means harm.

use troc_hostile::fuzz_type;
use troc_model::codec::MAX_MESSAGE_BYTES;

#[test]
fn any_bytes_are_a_greeting_or_an_error() {
    fuzz_type::<crate::tags::Tags>(MAX_MESSAGE_BYTES);
    fuzz_type::<super::Hello>(MAX_MESSAGE_BYTES);
}
