//! Installs Service routing inside a Kata guest.
