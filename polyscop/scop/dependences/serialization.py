"""Single dependences and reductions as plain data for JSON."""

from polyscop.scop.dependences.edges import Dependence
from polyscop.scop.dependences.reductions import Reduction
from polyscop.scop.exchange.serialization import Json, counter_to_json, location_to_json


def reduction_to_json(reduction: Reduction) -> Json:
    return {
        "operator": reduction.operator,
        "name": reduction.name,
        "location": location_to_json(reduction.location),
    }


def dependence_to_json(dependence: Dependence) -> Json:
    [(first, second)] = dependence.accesses
    return {
        "kind": dependence.kind,
        "array": first.array.name,
        "source": {"statement": dependence.source.name, "access": dependence.source.accesses.index(first)},
        "sink": {"statement": dependence.sink.name, "access": dependence.sink.accesses.index(second)},
        "relation": str(dependence.relation),
        "loops": [counter.name for counter in dependence.loops],
        "carrier": dependence.carrier and counter_to_json(dependence.carrier),
        "distance": list(dependence.distance),
        "direction": list(dependence.direction),
        "exact": dependence.exact,
        "reduction": dependence.reduction and reduction_to_json(dependence.reduction),
    }
