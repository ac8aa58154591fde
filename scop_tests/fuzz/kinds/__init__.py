"""Further kinds of random nest, one to a module.

Each module has `nest(writer)`, which returns C statements for the body of a `generator.Writer`'s function.
"""

import importlib
import pkgutil

KINDS = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").nest
    for module in pkgutil.iter_modules(__path__)
}
