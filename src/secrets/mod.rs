//! Knowing a secret, and masking it in text. Masking catches accidents. The sandbox is what stops theft.
//!
//! A secret is known by its shape (`shapes`), or by its value, which `values` finds in a file or a variable.

mod names;
mod redactor;
mod scrub;
mod shapes;
mod stream;
#[cfg(test)]
mod tests;
mod values;

pub(crate) use names::original_name;
pub(crate) use redactor::{MASK, Redactor};
pub(crate) use scrub::{Credentials, Evidence, without_credentials};
pub(crate) use stream::MaskedStream;
pub(crate) use values::{is_secret_variable, values_in_file, values_in_settings};
