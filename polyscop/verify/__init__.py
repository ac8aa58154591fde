"""Two checks: of new loops against the model, by proof, and of the model against a run."""
