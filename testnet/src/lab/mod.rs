//! Labs: hosts in network namespaces, joined by shaped links, with no route out.
//!
//! A lab is three processes, all of them this program. The *caller* writes an [`order`]. The
//! [`keeper`] makes the lab's folder and namespaces, and removes them even if the caller is killed.
//! The first process inside builds the [`network`] and carries out the order. When it ends, the
//! kernel ends every other process in the lab.

mod delay;
pub(crate) mod keeper;
pub(crate) mod network;
pub(crate) mod order;
pub(crate) mod rate;
pub(crate) mod shell;
