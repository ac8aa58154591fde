"""Models that are stated in isl's notation and have no code.

`inputs` reads and checks what was given, `order` finds the loops in the schedule, `stand_in` makes the empty
IR that the rest of polyscop hangs a model on, and `builder` puts the model together.
"""
