"""Random chains of steps: those accepted keep the bits, and each refusal has a true witness."""

import random

import islpy as isl
import pytest

import polyscop as ps
from scop_tests.schedule.kernels import ALL, assert_same_results, load, start


def random_body(rng):
    def element():
        i, j = rng.sample(["i", "j"], 2) if rng.random() < 0.2 else "ij"
        return f"{rng.choice('AABC')}[{i} + {rng.randint(-1, 1)}][{j} + {rng.randint(-1, 1)}]"

    def loop(name, low):
        if rng.random() < 0.25:
            return f"for (long {name} = n - 2; {name} >= {low}; {name}--)"
        return f"for (long {name} = {low}; {name} < n - 1; {name} += {rng.choice([1, 1, 1, 2])})"

    def inner():
        lines = (f"{element()} = {element()} - {element()};" for _ in range(rng.randint(1, 2)))
        return f"{loop('j', rng.choice('11i'))} {{ {' '.join(lines)} }}"

    return f"\n{loop('i', 1)} {{\n" + "\n".join(inner() for _ in range(rng.randint(1, 2))) + "}"


def random_step(rng, schedule):
    one, other = rng.choice(schedule.loops), rng.choice(schedule.loops)
    return rng.choice(
        [
            lambda: schedule.interchange(one, other),
            lambda: schedule.tile({one: 2, other: 3}),
            lambda: schedule.skew(one, other, rng.choice([-1, 1, 2])),
            lambda: schedule.shift(one, rng.choice([-1, 2])),
            lambda: schedule.reverse(one),
            lambda: schedule.fuse(one, other),
            lambda: schedule.distribute(one),
            lambda: schedule.unroll(one, 3),
            lambda: schedule.unroll_and_jam(one, 2),
            lambda: schedule.vectorize(one, 4),
            lambda: schedule.parallelize(one),
            lambda: schedule.split(one, rng.choice([3, "n - 2", "floor(n/2)"])),
            lambda: schedule.privatize().contract(),
        ]
    )()


def image(relation, instance, parameters):
    """The one point that `relation` maps an instance to."""
    values = " and ".join(f"{name} = {value}" for name, value in parameters.items()) or "true"
    point = (
        f"[{', '.join(parameters)}] -> {{ {instance.statement.name}{list(instance.iteration)} : {values} }}"
    )
    points = isl.Set.from_union_set(isl.UnionSet(point).apply(relation))
    sample = points.sample_point()
    assert points.is_equal(isl.Set.from_point(sample))
    return tuple(sample.get_coordinate_val(isl.dim_type.set, k).to_python() for k in range(points.n_dim()))


def assert_true_witness(scop, error):
    witness = error.witness
    ends = [(witness.source, witness.source_access), (witness.sink, witness.sink_access)]
    assert witness.source_access.array is witness.sink_access.array
    assert [access.is_write for _, access in ends] == [witness.kind != "WAR", witness.kind != "RAW"]
    for instance, access in ends:
        assert image(isl.UnionMap.from_map(access.relation), instance, witness.parameters) == witness.element
    before, after = (
        [
            image(tree.get_map().intersect_domain(tree.get_domain()), end, witness.parameters)
            for end, _ in ends
        ]
        for tree in (scop.schedule, error.tree)
    )
    assert before[0] < before[1]
    if not any(mark in str(error.tree) for mark in ("jam", "vectorize", "parallel")):
        assert after[0] > after[1]


@pytest.mark.parametrize("seed", range(16))
def test_random_steps(seed):
    rng = random.Random(seed)
    body = ALL[seed] if seed < len(ALL) else random_body(rng)
    schedule, accepted = start(body), 0
    while accepted < 3:
        try:
            schedule = random_step(rng, schedule)
            accepted += 1
        except ps.IllegalSchedule as error:
            assert_true_witness(load(body)[1], error)
        except ps.PolyscopError as error:
            assert not isinstance(error, ps.BudgetExceeded)
    assert_same_results(body, schedule)
    again = ps.Schedule.from_script(load(body)[1], schedule.to_script())
    assert str(again) == str(schedule)
