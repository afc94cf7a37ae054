//! Jobs of several steps, whose tasks read each other's outputs.
//!
//! A task that makes a file is that file's *maker*, and a task that has it as an input is a *reader*.

mod graph;
mod made;
mod makers;
mod pattern;

pub use self::graph::{Edge, Graph, GraphStep};
pub use self::made::{
    HeldInput, Holding, MadeFile, MadeInput, Temporaries, identity_of_temporary, made_inputs,
};
pub use self::makers::{Makers, Overlap};
pub use self::pattern::{NamePattern, plain_path};
