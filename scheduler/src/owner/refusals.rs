//! Backing off from a supplier that keeps giving runs back before they start.
//!
//! A supplier may lease a slot and take it back as soon as a task is assigned, as when the task must wait for
//! memory while another owner asks for the slot. Without a pause, the owner would then assign that task
//! again as fast as messages travel.

use troc_model::internal::Instant;

use crate::context::Context;
use crate::internal::TICK;

/// After this many refusals within one [`TICK`], the supplier gets no run for the rest of that time.
const MAX_REFUSALS: u32 = 8;

/// How often a supplier has lately sent a lease that lacks a run which it was given.
#[derive(Default)]
pub(super) struct Refusals {
    count: u32,
    /// When the count starts again from zero.
    counted_until: Option<Instant>,
}

impl Refusals {
    /// Counts a refusal. If that begins a pause, the owner is woken at its end.
    pub(super) fn add(&mut self, cx: &mut Context) {
        if !self.is_counting(cx.now()) {
            *self = Self::default();
        }
        let counted_until = *self.counted_until.get_or_insert(cx.now() + TICK);
        self.count += 1;
        if self.count == MAX_REFUSALS {
            cx.wake_at(counted_until);
        }
    }

    /// Forgets the refusals, because a run has started or ended at the supplier.
    pub(super) fn clear(&mut self) {
        *self = Self::default();
    }

    pub(super) fn are_too_many(&self, now: Instant) -> bool {
        self.count >= MAX_REFUSALS && self.is_counting(now)
    }

    fn is_counting(&self, now: Instant) -> bool {
        self.counted_until.is_some_and(|until| now < until)
    }
}
