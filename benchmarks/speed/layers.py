"""The other layers against reference implementations, forward and backward."""

import torch
import torch.nn.functional as F

from benchmarks.models.dense_lattice import DenseLATTICEConv
from benchmarks.speed.convolution import make_forward_backward
from pyg_mmrec import schema
from pyg_mmrec.nn import BPRLoss, ContextEncoder, LATTICEConv, ModalityAttention

REFERENCE = "Its equations in PyTorch"


def assert_same_output(ours, theirs):
    """For gradients that are long sums, whose rounding differs."""
    torch.testing.assert_close(ours[0], theirs[0], atol=1e-4, rtol=1e-4)


def make_modalities(size, count):
    return {f"m{n}": torch.randn(size, 384 >> n) for n in range(count)}


def time_lattice_conv(bench, size, count, graph="rebuilt"):
    x_dict, table = (
        make_modalities(size, count),
        torch.randn(size, 64, requires_grad=True),
    )
    layer = LATTICEConv(
        {m: x.size(1) for m, x in x_dict.items()}, skip=0.5, cached=True
    )
    dense = DenseLATTICEConv(schema.make_data(torch.zeros(2, 1), 1, size, x_dict))
    for name, lin in dense.lins.items():
        lin.load_state_dict(layer.graph.graphs[name].lin.state_dict())

    rebuilds = graph == "rebuilt"

    def run_layer():
        if rebuilds:
            layer.refresh()
        return layer(table, x_dict)

    def run_peer():
        return (dense.train() if rebuilds else dense)(table)

    def check_outputs(ours, theirs):  # Rounding may change a last neighbour.
        assert ((ours[0] - theirs[0]).abs().amax(1) < 1e-4).float().mean() > 0.99

    yield bench.compare_speed(
        f"`LATTICEConv`, {graph}, {size:,} items, modalities: {count}",
        make_forward_backward(
            run_layer, [table, *layer.parameters()][: None if rebuilds else 1]
        ),
        "Dense LATTICE",
        make_forward_backward(
            run_peer, [table, *dense.parameters()][: None if rebuilds else 1]
        ),
        check_outputs,
    )


def apply_reference_fusion(fuse, x_dict):
    """For features at unit length, in which a missing row is all zeros."""
    x = torch.stack([fuse.lins[m](x) * x.any(-1, True) for m, x in x_dict.items()], -2)
    if fuse.gate is not None:
        logits = fuse.gate(x.flatten(-2).tanh()).masked_fill(~x.any(-1), -1e9)
        x = x * logits.softmax(-1).unsqueeze(-1)
    return x.sum(-2)


def time_modality_attention(bench, size, count):
    x_dict = make_modalities(size, count)
    layer = ModalityAttention({m: x.size(1) for m, x in x_dict.items()}, 128)

    def run_peer():
        return apply_reference_fusion(
            layer, {m: F.normalize(x) for m, x in x_dict.items()}
        )

    yield bench.compare_speed(
        f"`ModalityAttention`, {size:,} rows, modalities: {count}",
        make_forward_backward(lambda: layer(x_dict), list(layer.parameters())),
        REFERENCE,
        make_forward_backward(run_peer, list(layer.parameters())),
        assert_same_output,
    )


def apply_reference_encoder(encoder, x, mask):
    role = encoder.role[[0] + [1] * encoder.context_size]
    h = encoder.norm(x.where(mask.unsqueeze(2), 0) + encoder.position + role)
    padding = torch.where(mask, 0, -1e9)[:, None, None]
    for block in encoder.blocks:
        layer = block.attention
        q, k, v, s = (
            lin(h).unflatten(2, (layer.heads, -1)).transpose(1, 2)
            for lin in layer.children()
        )
        s = F.normalize(s, dim=3)
        u1 = (1 - s @ s.mT + torch.eye(h.size(1)) + padding).softmax(3)
        u2 = (q @ k.mT / q.size(3) ** 0.5 + padding).softmax(3)
        mixed = (layer.beta * u1 + (1 - layer.beta) * u2) @ v
        h = block.norm_attention(h + block.lin(mixed.transpose(1, 2).flatten(2)))
        h = block.norm_ffn(h + block.ffn(h))
    return h * mask.unsqueeze(2)


def time_context_encoder(bench, size, slots, width):
    width = bench.select_size(width, 128)  # Keeps --quick small.
    layer = ContextEncoder(width, context_size=slots - 1)
    x = torch.randn(size, slots, width, requires_grad=True)
    mask = torch.arange(slots) <= torch.randint(slots, (size, 1))
    inputs = [x, *layer.parameters()]
    yield bench.compare_speed(
        f"`ContextEncoder`, {size} x {slots} slots, {width} wide",
        make_forward_backward(lambda: layer(x, mask), inputs),
        REFERENCE,
        make_forward_backward(lambda: apply_reference_encoder(layer, x, mask), inputs),
        assert_same_output,
    )


def time_bpr_loss(bench, size, width):
    user, item = inputs = [torch.randn(size, width, requires_grad=True) for _ in "ui"]
    index, layer = torch.randint(size, (2, size)), BPRLoss()

    def run_peer():
        seen, unseen = F.embedding(index, item)
        return F.softplus((user * (unseen - seen)).sum(1)).mean()

    yield bench.compare_speed(
        f"`BPRLoss`, {size:,} pairs, {width} wide",
        make_forward_backward(lambda: layer(user, item, index), inputs),
        REFERENCE,
        make_forward_backward(run_peer, inputs),
    )
