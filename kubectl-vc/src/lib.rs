//! The kubectl plugin for VirtualClusters.
