"""Rewrites of the loop IR. `loops.lowering` has their order."""
