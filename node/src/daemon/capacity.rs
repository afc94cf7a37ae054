//! What the node has for tasks.

use std::sync::Arc;

use troc_model::Needs;
use troc_model::units::Size;
use troc_scheduler::Event;

use super::Node;
use crate::config;
use crate::home::Home;

pub(super) fn measure(home: &Home, node: &config::Node) -> Needs {
    let disk = home.free_bytes().saturating_sub(node.min_free_disk.0);
    Needs { cpus: node.slots, memory: node.memory.0, disk }
}

impl Node {
    pub(super) fn capacity(&self) -> Needs {
        measure(&self.home, &self.config.read().node)
    }

    /// Tells the scheduler what there is now, and the log when the disk fills or has room again.
    pub(super) fn remeasure(self: &Arc<Self>) {
        let capacity = self.capacity();
        let is_full = capacity.disk == 0 && capacity.cpus > 0;
        if std::mem::replace(&mut self.engine.lock().is_disk_full, is_full) != is_full {
            match is_full {
                true => tracing::warn!("taking no tasks, as less than node.min_free_disk is free"),
                false => tracing::info!(free = %Size(capacity.disk), "taking tasks again"),
            }
        }
        self.handle(Event::Resized(capacity));
    }
}
