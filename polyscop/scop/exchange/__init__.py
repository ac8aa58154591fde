"""A model as data for other programs: JSON, and Polly's JSCoP."""
