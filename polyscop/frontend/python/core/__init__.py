"""What all lowering works with: the source, the values of expressions, the prover and the emitter."""
