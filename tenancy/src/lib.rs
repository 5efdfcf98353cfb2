//! The CRD types, naming rules and metadata keys that all components agree on.
