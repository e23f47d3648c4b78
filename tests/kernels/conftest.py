import jax
import pytest

from econjax.kernels.backends import XLA, Pallas, resolve

needs_kernels = pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="kernels need JAX 0.11.2")


@pytest.fixture(params=["xla", pytest.param("pallas", marks=needs_kernels)])
def backend(request):
    """Each back end. The kernel runs on the GPU if it can, and is interpreted otherwise."""
    return XLA() if request.param == "xla" else Pallas(interpret=isinstance(resolve(None)[0], XLA))


@pytest.fixture(params=[pytest.param("cuda", marks=needs_kernels)])
def lower_for_cuda(request):
    """Checks that a function lowers to a Mosaic GPU kernel, which takes no GPU."""

    def lower(function, *arguments):
        lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=(request.param,))
        assert "mosaic_gpu" in lowered.as_text()

    return lower
