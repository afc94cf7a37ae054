//! Turns messages into bytes for a node of any version, and back.
//!
//! A node of the first release gets a message as that release encoded it. Any later node gets
//! [frames]: the same encoding in one, and what the first release did not know in others.

#[cfg(test)]
pub(crate) mod tests;

use troc_model::codec::{self, DecodeError};
use troc_model::internal::frames::{self, Kind};
use troc_model::internal::{Build, Capability, FailureKind, Outcome};

use crate::message::{Body, Message, ToOwner};
use crate::released;

/// Required: the message as the first release encoded it.
const BASE: Kind = Kind::new(1);
/// Optional: the name of the kind of failure, if the message reports a run that failed.
const FAILURE_KIND: Kind = Kind::new(2);
/// Optional: the capabilities that the hard rules of the sender's site require, if they require any.
const SITE_REQUIRES: Kind = Kind::new(3);

/// Encodes a message for a node that runs `receiver`.
pub fn encode(mut message: Message, receiver: Build) -> Vec<u8> {
    if !receiver.has(Capability::Frames) {
        return codec::encode(&released::Message::from(message));
    }
    let mut writer = frames::Writer::default();
    if let Some(kind) = outcome_mut(&mut message).and_then(|outcome| outcome.failure_kind()) {
        writer.optional(FAILURE_KIND, &kind.name());
    }
    if !message.site_requires.is_empty() {
        writer.optional(SITE_REQUIRES, &message.site_requires);
    }
    writer.required(BASE, &released::Message::from(message)).finish()
}

/// Decodes a message from a node that runs `sender`.
pub fn decode(bytes: &[u8], sender: Build) -> Result<Message, DecodeError> {
    if !sender.has(Capability::Frames) {
        return codec::decode::<released::Message>(bytes).map(Message::from);
    }
    frames::read(bytes, |frames| {
        let mut message = Message::from(frames.require::<released::Message>(BASE)?);
        message.site_requires = frames.take(SITE_REQUIRES)?.unwrap_or_default();
        if let Some(name) = frames.take::<String>(FAILURE_KIND)?
            && let Some(outcome) = outcome_mut(&mut message)
        {
            outcome.set_failure_kind(FailureKind::named(&name));
        }
        Ok(message)
    })
}

fn outcome_mut(message: &mut Message) -> Option<&mut Outcome> {
    match &mut message.body {
        Body::Owner(ToOwner::Finished { ending, .. }) => Some(&mut ending.report.outcome),
        _ => None,
    }
}
