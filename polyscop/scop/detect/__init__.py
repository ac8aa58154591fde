"""What can be told about a candidate region without isl: its values, conditions, accesses and outline."""
