//! The gRPC contract between a node and its Kata guests.
