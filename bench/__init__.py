"""Measures samewise beside its peers and the limits. docs/performance.md is the manual."""
