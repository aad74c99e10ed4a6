from tests.flows.conftest import undrawn_runs

__all__ = ["undrawn_runs"]
