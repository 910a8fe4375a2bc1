import torch

from pyg_mmrec.errors import InputError


def get_device(bench):
    if torch.cuda.is_available():
        return torch.device("cuda")
    if not bench.quick:
        raise InputError("the suite 'gpu' requires a CUDA GPU, or --quick")
    return torch.device("cpu")


def measure_peak_mb(function, device):
    """The peak of the GPU memory that `function` allocates."""
    if device.type != "cuda":
        function()
        return 0
    baseline = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    function()
    return (torch.cuda.max_memory_allocated() - baseline) / 2**20
