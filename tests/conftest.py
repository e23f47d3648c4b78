import jax
import pytest

import econjax  # noqa: F401  (turns on 64-bit mode before any test builds an array)


@pytest.fixture
def compiles():
    """A list that gains an entry whenever XLA compiles a program."""
    seen = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """Thousands of compiled programs in one process would run into the limit on memory maps."""
    yield
    jax.clear_caches()
