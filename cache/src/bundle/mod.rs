//! Making and unpacking [bundles](troc_model::internal::bundle).

mod chunks;
mod contents;
mod pack;
#[cfg(test)]
mod tests;
mod unpack;

pub use self::contents::{Contents, Item, ItemKind, Origin};
pub(crate) use self::pack::put_unless_recalled;
pub use self::pack::{Bundle, pack};
pub(crate) use self::unpack::unpack;
