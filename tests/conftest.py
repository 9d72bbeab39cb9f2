import gc

import pytest
from hypothesis import HealthCheck, settings

import slimtensor as st

pytest_plugins = ["installation"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def in_use():
    stats = st.memory_stats()
    return stats.live_tensors, stats.allocated_bytes


def has_grown(before):
    return any(now > then for now, then in zip(in_use(), before, strict=True))


@pytest.fixture(autouse=True)
def no_leaks():
    """Fails any test that leaves a tensor or its memory behind."""
    before = in_use()
    yield
    if has_grown(before):
        gc.collect()  # slow with torch imported, and needed only where a traceback holds a tensor
    assert not has_grown(before), f"tensors and bytes in use went from {before} to {in_use()}"
