//! Who is asking, and from where.

mod caller;
mod sessions;
mod site;
mod throttle;

pub use caller::{Caller, Client};
pub use sessions::{Sessions, cookie, token};
pub use site::guard;
pub use throttle::Throttle;
