"""The CPUs for which tests assert the optimizer's choices. None of their facts comes from the host.

The passes write portable IR, so what they make for any of these runs on the host once LLVM compiles it.
"""

import pytest

from polyscop.native import Target

SSE2 = Target("x86_64-linux-gnu", "x86-64", "", 128, 16, has_fma=False, l3_bytes=16 << 20)
AVX2 = Target("x86_64-linux-gnu", "haswell", "", 256, 16, has_fma=True, l3_bytes=16 << 20)
AVX512 = Target("x86_64-linux-gnu", "skylake-avx512", "", 512, 32, has_fma=True, l3_bytes=16 << 20)
NEON = Target("aarch64-linux-gnu", "generic", "", 128, 32, has_fma=True, l3_bytes=16 << 20)
CPUS = {"sse2": SSE2, "avx2": AVX2, "avx512": AVX512, "neon": NEON}

each_cpu = pytest.mark.parametrize("target", CPUS.values(), ids=CPUS)
