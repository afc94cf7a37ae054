//! Which suppliers have which large inputs of a job.

use std::collections::{BTreeMap, BTreeSet};

use troc_model::NodeId;

use crate::owner::ensure::ensure;
use crate::workload::InputId;

/// A supplier that has some of the inputs, or to which they are on their way.
pub(super) struct Holder {
    slots: u32,
    pub(super) inputs: BTreeSet<InputId>,
    /// Those of `inputs` that waiting tasks may still read.
    pub(super) useful_inputs: BTreeSet<InputId>,
}

/// What came of adding an input to a holder.
#[derive(PartialEq)]
pub(super) enum Added {
    AlreadyThere,
    /// No other supplier has the input.
    FirstCopy,
    FurtherCopy,
}

#[derive(Default)]
pub(super) struct InputLocations {
    holders: BTreeMap<NodeId, Holder>,
    /// For each input that any supplier has, how many slots its holders have between them.
    holders_slots: BTreeMap<InputId, u32>,
}

impl InputLocations {
    pub(super) fn holder(&self, node: NodeId) -> Option<&Holder> {
        self.holders.get(&node)
    }

    pub(super) fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.holders.keys().copied()
    }

    pub(super) fn is_at_a_supplier(&self, input: InputId) -> bool {
        self.holders_slots.contains_key(&input)
    }

    /// How many slots the holders of an input have between them.
    pub(super) fn slots_with(&self, input: InputId) -> u32 {
        self.holders_slots.get(&input).copied().unwrap_or(0)
    }

    pub(super) fn add(&mut self, node: NodeId, slots: u32, input: InputId) -> Added {
        let holder = self.holders.entry(node).or_insert_with(|| Holder {
            slots: slots.max(1),
            inputs: BTreeSet::new(),
            useful_inputs: BTreeSet::new(),
        });
        holder.useful_inputs.insert(input);
        if !holder.inputs.insert(input) {
            return Added::AlreadyThere;
        }
        let all_slots = self.holders_slots.entry(input).or_default();
        *all_slots += holder.slots;
        if *all_slots == holder.slots { Added::FirstCopy } else { Added::FurtherCopy }
    }

    /// Notes that a node lacks an input, and says whether the node had the last copy at any supplier.
    pub(super) fn remove(&mut self, node: NodeId, input: InputId) -> bool {
        let Some(holder) = self.holders.get_mut(&node) else { return false };
        if !holder.inputs.remove(&input) {
            return false;
        }
        holder.useful_inputs.remove(&input);
        let slots = holder.slots;
        self.subtract_slots(input, slots)
    }

    /// Forgets a holder, and gives the inputs that no other supplier has.
    pub(super) fn remove_holder(&mut self, node: NodeId) -> Vec<InputId> {
        let mut last_copies = Vec::new();
        if let Some(holder) = self.holders.remove(&node) {
            for input in holder.inputs {
                if self.subtract_slots(input, holder.slots) {
                    last_copies.push(input);
                }
            }
        }
        last_copies
    }

    /// Takes one holder's slots off an input's count, and says whether the input has no holder left.
    fn subtract_slots(&mut self, input: InputId, slots: u32) -> bool {
        let Some(all_slots) = self.holders_slots.get_mut(&input) else { return false };
        *all_slots -= slots;
        if *all_slots > 0 {
            return false;
        }
        self.holders_slots.remove(&input);
        true
    }

    /// Notes that no waiting task reads an input that a node has.
    pub(super) fn mark_useless(&mut self, node: NodeId, input: InputId) {
        if let Some(holder) = self.holders.get_mut(&node) {
            holder.useful_inputs.remove(&input);
        }
    }

    pub(super) fn check_invariants(&self) -> Result<(), String> {
        let mut recounted = 0;
        for (node, holder) in &self.holders {
            recounted += u64::from(holder.slots) * holder.inputs.len() as u64;
            ensure!(
                holder.useful_inputs.is_subset(&holder.inputs),
                "{node} has a useful input that it lacks"
            );
            for &input in &holder.inputs {
                ensure!(
                    self.slots_with(input) >= holder.slots,
                    "input {input} does not count {node}'s slots"
                );
            }
        }
        let counted: u64 = self.holders_slots.values().copied().map(u64::from).sum();
        ensure!(counted == recounted, "its inputs count {counted} slots, but their holders have {recounted}");
        Ok(())
    }
}
