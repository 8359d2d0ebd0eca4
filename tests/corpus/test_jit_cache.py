"""The on-disk cache of compiled kernels."""

import subprocess
import sys

HELPER_SOURCE = """
from corpus.jit import jit_kernel

OFFSET = {offset}

@jit_kernel
def scale_value(value):
    return value * {factor}
"""
CALLER_SOURCE = """
from corpus.jit import jit_kernel
from helper import OFFSET, scale_value

@jit_kernel
def transform_value(value):
    return scale_value(value) + OFFSET
"""
PROGRAM = "from caller import transform_value as f; print(f(1), sum(f.stats.cache_hits.values()))"


def test_editing_an_imported_kernel_or_constant_recompiles_its_callers(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER_SOURCE)

    def run_kernel(factor, offset):
        """Return the kernel's result and its number of cache hits."""
        (tmp_path / "helper.py").write_text(HELPER_SOURCE.format(factor=factor, offset=offset))
        output = subprocess.check_output([sys.executable, "-B", "-c", PROGRAM], cwd=tmp_path)
        return tuple(map(int, output.split()))

    assert run_kernel(2, 10) == (12, 0)
    assert run_kernel(2, 10) == (12, 1)
    assert run_kernel(3, 10) == (13, 0)
    assert run_kernel(3, 20) == (23, 0)


def test_loading_a_cached_kernel_does_not_initialize_the_compiler():
    program = (
        "import sys, numpy, corpus.jit\n"
        "indices = corpus.jit.find_first_occurrences(numpy.array([7, 8, 7], 'u8'))\n"
        "print(indices, 'numba.np.linalg' in sys.modules)"
    )
    subprocess.check_output([sys.executable, "-c", program])
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[0 1 0] False\n"
