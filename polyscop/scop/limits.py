"""How large a SCoP may grow. Code past a limit is rejected, and smaller SCoPs are sought within it."""

MAX_DEPTH = 12  # Loops around one statement.
MAX_BLOCKS = 600
MAX_STATEMENTS = 200
MAX_ACCESSES = 2000  # Loads, stores and memory intrinsics.
MAX_PARAMETERS = 40
MAX_DISJUNCTS = 24  # Convex pieces of one domain, subscript or assumption.
MAX_FLOORS = 5  # Divisions and wraps in one piece of a comparison. With more, isl takes seconds for each.
MAX_JOINED_LOOPS = 32  # Consecutive nests share a SCoP until it has this many loops.
MAX_OPERATIONS = 3_000_000  # The isl budget for building one model.
