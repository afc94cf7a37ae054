//! Greetings from a stranger that means harm.

use troc_hostile::besiege_type;
use troc_model::codec::MAX_MESSAGE_BYTES;

#[test]
fn any_bytes_are_a_greeting_or_an_error() {
    besiege_type::<crate::tags::Tags>(MAX_MESSAGE_BYTES);
    besiege_type::<super::Hello>(MAX_MESSAGE_BYTES);
}
