//! Finds what a user's software is made of, so that it can travel with a job.
//!
//! Nothing here is offered to other programs. It may change in any version.
//!
//! | subject | modules |
//! | --- | --- |
//! | all that a job names with `--software` | `selection` |
//! | venvs, conda environments and installation folders | `environment`, `activation`, `python` |
//! | single programs and scripts | `program` |
//! | shared libraries | `libraries`, `system_libraries`, `executable` |
//! | gathering files at their own paths | `gathering` |
//! | container images | `image` |

mod activation;
mod command_output;
mod environment;
mod executable;
mod gathering;
mod image;
mod libraries;
mod program;
mod python;
mod selection;
mod system_libraries;

/// What troc's own crates share. It is not offered to other programs, and may change in any version.
#[doc(hidden)]
pub mod internal {
    pub use crate::gathering::Part;
    pub use crate::image::{Image, ImageSettings, Unreachable};
    pub use crate::program::find_in_path;
    pub use crate::selection::Selection;
    pub use crate::system_libraries::{SystemLibraries, installed_glibc};
}
