//! The dashboard's port. The page itself is tested in `tests/browser`.

mod http;
mod port;
