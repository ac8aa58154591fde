"""Give a filter over interleaved channels a version for each usual number of them.

    for y, x, c < channels:                                     if (channels == 3) ...
        out[(y*w + x)*channels + c] = f(in[...x - 1...], ...)   else if (channels == 4) ...
                                                                else the nest as written

The loop over the channels is then short enough to unroll, and vectors can run along the pixels.
"""

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev import Iteration, Polynomial, Unknown, scalar_evolution
from polyscop.ir import Load, Store, Value
from polyscop.passes.normalize.copying import Outcome
from polyscop.passes.normalize.versions import split_at_values

USUAL = (3, 4)


def channel_count(nest: Loop) -> Value | None:
    """The value from before `nest` that is both the size of a pixel and the length of a loop within one."""
    evolution, layout = scalar_evolution(nest.header.function), nest.header.function.module.layout
    loops = [loop for loop in loop_forest(nest.header.function).loops if loop in nest]
    lengths = {loop: set((evolution.backedge_count(loop) or Polynomial()).leaves) for loop in loops}
    for store in (i for block in nest.blocks for i in block if isinstance(i, Store)):
        address, size = evolution.modular(store.pointer), layout.size(store.accessed_type)
        steps = {
            loop: parts[1]
            for loop in loops
            if (parts := address.split(evolution.iteration(loop))) and parts[1].terms
        }
        channel = next((loop for loop, step in steps.items() if step.constant == size), None)
        count, *others = (channel and lengths[channel]) or [None]
        if len(steps) != 3 or others or not isinstance(count, Unknown) or count.value in nest:
            continue
        pixel = next((loop for loop, step in steps.items() if step == Polynomial.of(count) * size), None)
        is_own = sum(count in leaves for leaves in lengths.values()) == 1
        if pixel and is_own and _is_filter(nest, store, count):
            return count.value
    return None


def _is_filter(nest: Loop, store: Store, count: Unknown) -> bool:
    """Whether all that changes from channel to channel is read at a distance of whole pixels from the result.

    A product or a convolution layer, whose last dimension is long, is not.
    """
    evolution = scalar_evolution(nest.header.function)
    own = {leaf for leaf in evolution.modular(store.pointer).leaves if isinstance(leaf, Iteration)}
    addresses = [evolution.modular(i.pointer) for block in nest.blocks for i in block if isinstance(i, Load)]
    images = [address for address in addresses if own <= set(address.leaves) and count in address.leaves]
    if len({_within_pixel(address, count) for address in (*images, evolution.modular(store.pointer))}) > 1:
        return False
    return len(images) > 1 or any(
        isinstance(leaf, Iteration) and leaf not in own for address in images for leaf in address.leaves
    )


def _within_pixel(address: Polynomial, count: Unknown) -> object:
    """Equal for addresses whose distances from their arrays' starts differ by whole pixels."""
    rest = address.substitute({count: Polynomial()})
    return frozenset(leaf for leaf in rest.leaves if isinstance(leaf, Iteration)), rest.terms.get((), 0)


def split_at_channels(nest: Loop) -> Outcome:
    count = channel_count(nest)
    assert count is not None
    headers = split_at_values(nest, [{count: usual} for usual in USUAL])
    return Outcome(headers, f"versions for {' and '.join(map(str, USUAL))} channels")
