from tests.datasets.conftest import write

__all__ = ["write"]
