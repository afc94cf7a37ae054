//! The bytes of every message.
