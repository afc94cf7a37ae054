//! Keeping a set equal to the things for which some condition holds.

use std::collections::BTreeSet;

pub(super) fn set_membership<T: Ord>(set: &mut BTreeSet<T>, value: T, is_member: bool) {
    if is_member {
        set.insert(value);
    } else {
        set.remove(&value);
    }
}
