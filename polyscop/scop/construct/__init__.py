"""From a region's outline to its polyhedral model."""
