import os

import torch

# Triton reads this on import, and importing PyG imports Triton.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
