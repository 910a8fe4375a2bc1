import torch
import torch.nn.functional as F

from pyg_mmrec.utils.principal import compute_top_eigenvectors, whiten


def test_top_eigenvectors():
    axes = torch.linalg.qr(torch.randn(200, 200)).Q
    values = 0.9 ** torch.arange(199, -1, -1)
    matrix = axes * values @ axes.T
    found, vectors = compute_top_eigenvectors(matrix.mm, 200, 5, matrix.device)
    torch.testing.assert_close(found, values[-5:])
    assert ((vectors * axes[:, -5:]).sum(0).abs() > 0.999).all()


def test_whiten_equals_reference_at_any_scale():
    x = torch.randn(50, 6) * torch.arange(1, 7) + 2
    centred = F.normalize(x) - F.normalize(x).mean(0)
    variance, axes = torch.linalg.eigh(centred.T @ centred)
    expected = F.normalize(centred @ axes / (variance / variance.mean() + 0.1).sqrt())
    missing = torch.tensor([[0.0], [torch.nan]]).expand(2, 6)
    found = whiten(torch.cat([x * 1e30, missing]), 128, 0.5)
    assert not found[50:].any()
    torch.testing.assert_close(
        found[:50] @ found[:50].T, expected @ expected.T, atol=1e-4, rtol=0
    )
    assert not whiten(torch.ones(9, 3), 2, 0.5).abs().gt(0.5).any()
