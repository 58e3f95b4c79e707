import pytest


@pytest.fixture(scope="session")
def nets():
    """Imported late, so that the quick suite never waits for PyTorch."""
    pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    from tests.frontends.pytorch import modules

    return modules


@pytest.fixture
def torch(nets):
    nets.torch.manual_seed(0)
    return nets.torch
