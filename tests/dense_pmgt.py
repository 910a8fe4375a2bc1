"""A reference implementation of PMGT, one node or one context at a time."""

import torch
import torch.nn.functional as F


def apply_modality_attention(layer, x_dict):
    rows = []
    for node in zip(*x_dict.values(), strict=True):
        has = torch.stack([x.nan_to_num().any() for x in node])
        projected = torch.stack(
            [
                lin(x / x.norm()) if present else lin.bias * 0
                for x, present, lin in zip(node, has, layer.lins.values(), strict=True)
            ]
        )
        logits = layer.gate(projected.flatten().tanh()) if layer.gate else has * 0.0
        rows.append(logits[has].softmax(0).to(projected.dtype) @ projected[has])
    return torch.stack(rows)


def apply_attention(layer, h):
    maps = layer.lin_query, layer.lin_key, layer.lin_value, layer.lin_similarity
    heads = [(lin or layer.lin_key)(h).chunk(layer.heads, 1) for lin in maps]
    outputs = []
    for q, k, v, s in zip(*heads, strict=True):
        cosine = F.cosine_similarity(s[:, None], s, dim=2)
        u1 = (torch.ones_like(cosine) - cosine + torch.eye(len(h))).softmax(1)
        u2 = (q @ k.T / q.size(1) ** 0.5).softmax(1)
        outputs.append((layer.beta * u1 + (1 - layer.beta) * u2) @ v)
    return torch.cat(outputs, 1)


def apply_encoder(layer, x):
    role = layer.role[[0] + [1] * (len(x) - 1)]
    h = layer.norm(x + layer.position[: len(x)] + role)
    for block in layer.blocks:
        h = block.norm_attention(h + block.lin(apply_attention(block.attention, h)))
        h = block.norm_ffn(h + block.ffn(h))
    return h


def map_contexts(equation, layer, x, mask):
    """Applies `equation` to the valid slots, and pads with zeros."""
    outputs = [equation(layer, row[real]) for row, real in zip(x, mask, strict=True)]
    return torch.stack([F.pad(h, (0, 0, 0, x.size(1) - len(h))) for h in outputs])


def compute_feature_loss(layer, state, x_dict, mask):
    errors = [
        (h @ layer.lins[name].weight.T - x / x.norm()).square().mean()
        for name, rows in x_dict.items()
        for h, x in zip(state[mask], rows[mask], strict=True)
        if x.nan_to_num().any()
    ]
    return torch.stack(errors).mean()
