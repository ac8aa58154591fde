"""Let small inputs run the new loops too."""

from unittest.mock import patch

import islpy as isl

from polyscop.autoschedule.sizes import Contest


def without_size_guards():
    """A context in which every plan pays at all sizes. A plan for thin shapes keeps its upper end."""
    return patch.object(Contest, "guard", lambda _: isl.Set("{ : }"))
