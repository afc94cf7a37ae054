use proptest::prelude::*;
use troc_model::{Digest, NodeId};

use super::*;
use crate::Rental;

fn id(number: u8) -> Digest {
    Digest([number; 32])
}

fn node(number: u8) -> NodeId {
    NodeId([number; 32])
}

fn machine(number: u8) -> Invitee {
    Invitee { id: id(number), is_site: false, name: format!("m{number}") }
}

fn newcomer(number: u8) -> Admitted {
    Admitted { id: id(number), name: format!("m{number}") }
}

fn token() -> InvitationId {
    InvitationId("0123456789abcdef".into())
}

fn with_invitation(uses: Option<u32>) -> SiteRecords {
    let mut records = SiteRecords::default();
    let terms = IssuedInvitation { inviter: node(1), is_for_site: false, uses, expires_ms: 0 };
    records.add_invitation(&token(), &terms).unwrap();
    records
}

/// Runs a whole comparison, which `first` begins.
fn compare(first: &mut SiteRecords, second: &mut SiteRecords, is_first_rented: bool) {
    let mut message = Some(first.begin_comparison());
    while let Some(answer) = message.and_then(|message| second.compare(message, is_first_rented)) {
        message = first.compare(answer, false);
    }
}

#[test]
fn a_removed_machine_keeps_those_that_it_had_invited_and_admits_no_others() {
    let mut records = SiteRecords::default();
    records.note_invitee(id(1), &machine(2)).unwrap();
    records.remove(id(1), node(2), &RemoversKnowledge::default()).unwrap();
    records.note_invitee(id(1), &machine(3)).unwrap();
    records.remove(id(1), node(4), &RemoversKnowledge::default()).unwrap();
    assert_eq!(records.exclusion(&[id(1)]), Some(Exclusion::Removed));
    assert_eq!(records.exclusion(&[id(1), id(2)]), None);
    assert_eq!(records.exclusion(&[id(1), id(2), id(4)]), None);
    assert_eq!(records.exclusion(&[id(1), id(3)]), Some(Exclusion::NotKept));
    assert_eq!(records.exclusion(&[id(1), id(3), id(2)]), Some(Exclusion::NotKept));
}

#[test]
fn a_removal_keeps_unidentified_members_and_drops_a_branch_only_if_all_of_it_is_banned() {
    let mut records = SiteRecords::default();
    for (inviter, invitee) in [(1, 2), (2, 3), (1, 4), (4, 5), (5, 4)] {
        records.note_invitee(id(inviter), &machine(invitee)).unwrap();
    }
    let known = RemoversKnowledge { banned: [1, 2, 4, 5].map(id).into(), unidentified: [id(6)].into() };
    records.remove(id(1), node(3), &known).unwrap();
    assert_eq!(records.exclusion(&[id(1), id(2), id(3)]), None);
    assert_eq!(records.exclusion(&[id(1), id(4)]), Some(Exclusion::NotKept));
    assert_eq!(records.exclusion(&[id(1), id(6)]), None);
}

#[test]
fn an_invitation_admits_as_many_as_its_uses_and_each_of_them_again() {
    let mut records = with_invitation(Some(2));
    let answers = [2, 3, 2, 4].map(|number| records.admit(&token(), &newcomer(number)));
    assert_eq!(answers, [Ok(()), Ok(()), Ok(()), Err(Unusable::UsedUp)]);
}

#[test]
fn whom_an_inviter_admits_before_it_hears_of_a_revocation_is_no_member() {
    let mut inviter = with_invitation(None);
    inviter.admit(&token(), &newcomer(2)).unwrap();
    let mut revoker = inviter.clone();
    revoker.revoke(&token(), node(2)).unwrap();
    inviter.admit(&token(), &newcomer(3)).unwrap();
    compare(&mut inviter, &mut revoker, false);
    inviter.revoke(&token(), node(1)).unwrap();
    for records in [&mut inviter, &mut revoker] {
        assert_eq!(records.exclusion(&[id(1), id(2)]), None);
        assert_eq!(records.exclusion(&[id(1), id(3), id(5)]), Some(Exclusion::Revoked));
        assert_eq!(records.admit(&token(), &newcomer(4)), Err(Unusable::Revoked));
    }
    let mut told = SiteRecords::default();
    told.merge(inviter.entries_about(&[id(1), id(3)], None));
    assert_eq!(told.exclusion(&[id(1), id(3)]), Some(Exclusion::Revoked));
}

#[test]
fn a_rented_node_learns_and_teaches_nothing() {
    let [mut rented, mut other] = [SiteRecords::default(), SiteRecords::default()];
    rented.remove(id(1), node(9), &RemoversKnowledge::default()).unwrap();
    other.set("cache.max_files", Some("7"), 5).unwrap();
    let before = other.checksum();
    compare(&mut rented, &mut other, true);
    assert_eq!(other.checksum(), before);
    assert_eq!(rented.settings(), other.settings());
}

#[test]
fn only_the_numbers_that_a_pool_has_given_and_no_longer_rents_are_given_back() {
    let mut records = SiteRecords::default();
    records.set_rentals(node(1), 7, 2, [2].into(), 5).unwrap();
    let rental = |pool: u64, number| Rental { manager: node(1), ticket: pool << 32 | number };
    let rentals = [rental(7, 1), rental(7, 2), rental(7, 3), rental(8, 1)];
    assert_eq!(rentals.map(|rental| records.is_given_back(rental)), [true, false, false, false]);
}

#[test]
fn no_entry_turns_encryption_off_again() {
    let mut records = SiteRecords::default();
    for value in [Some("true"), Some("false"), None] {
        records.set(ENCRYPTION_SETTING, value, 5).unwrap();
        assert_eq!(records.settings()[ENCRYPTION_SETTING], "true");
    }
}

#[test]
fn records_past_their_limit_refuse_a_change() {
    let mut records = SiteRecords::default();
    let value = "x".repeat(3 << 20);
    assert_eq!(
        ["a", "b", "c"].map(|key| records.set(key, Some(&value), 5)),
        [Ok(()), Ok(()), Err(RecordsFull)]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

    #[test]
    fn copies_agree_after_any_changes_and_comparisons(steps in prop::collection::vec((0..5u8, 0..3usize, 0..4u8, 0..9u64), 0..40)) {
        let mut copies = [(); 3].map(|()| with_invitation(None));
        for (kind, at, number, date) in steps {
            copies.rotate_left(at);
            let [own, other, _] = &mut copies;
            match kind {
                0 => own.set("key", (number > 0).then(|| number.to_string()).as_deref(), date).unwrap(),
                1 => own.remove(id(number), node(at as u8), &RemoversKnowledge::default()).unwrap(),
                2 => own.note_invitee(id(number), &machine(number + 1)).unwrap(),
                3 => _ = own.admit(&token(), &newcomer(number)),
                _ => compare(own, other, false),
            }
        }
        let [first, second, third] = &mut copies;
        compare(first, second, false);
        compare(third, second, false);
        compare(second, first, false);
        let stored = copies.each_ref().map(|copy| serde_json::to_string(copy).unwrap());
        prop_assert!(stored[0] == stored[1] && stored[1] == stored[2]);
        let reloaded: SiteRecords = serde_json::from_str(&stored[0]).unwrap();
        prop_assert_eq!(reloaded.checksum(), copies[1].checksum());
    }
}
