//! The dashboard.

mod browser;
mod http;
mod page;
mod port;
