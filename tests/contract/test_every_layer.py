import copy
import inspect
import pickle
import subprocess
import sys
import weakref

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten
from torch_geometric.nn import Sequential, to_hetero

from pyg_mmrec import nn
from tests import dense
from tests.contract.cases import CASES, WIDTHS, as_tensor, map_float_tensors, run_layer

ATTENTION = "ModalityAttention", "DiversityAttention", "ContextEncoder"
STATELESS = "BPRLoss", "EdgeLoss"


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def run_backward(layer, inputs):
    out = run_layer(
        layer.train(), map_float_tensors(lambda x: x.clone().requires_grad_(), inputs)
    )
    out.backward(torch.randn_like(out))
    layer.eval()


def perturb_parameters(layer):
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    return layer


def test_every_public_layer_has_a_case():
    public = {name for name in nn.__all__ if inspect.isclass(getattr(nn, name))}
    assert public - set(CASES) == {"GraphLayer", "PairHead"}  # Base classes.


def test_repr(case):
    assert repr(case.make_layer()) == case.text


@pytest.mark.parametrize("name", [name for name in CASES if name not in STATELESS])
def test_reset_parameters_clears_all_state(name):
    case = CASES[name]
    fresh, used, inputs = (
        case.make_layer(),
        perturb_parameters(case.make_layer()),
        case.inputs(9),
    )
    used(*case.inputs(12))
    for layer in fresh, used:
        torch.manual_seed(1)
        layer.reset_parameters()
    assert_close(used.state_dict(), fresh.state_dict())
    assert_close(run_layer(used, inputs), run_layer(fresh, inputs))


def test_layer_has_no_reference_cycle(case):
    run_backward(
        case.make_layer(), case.inputs(9)
    )  # A first call's imports keep frames.
    layer = case.make_layer()
    run_backward(layer, case.inputs(9))
    references = [weakref.ref(module) for module in layer.modules()]
    del layer
    assert [module() for module in references] == [None] * len(references)


def test_state_dict_restores_the_layer(case):
    layer, other, inputs = (
        perturb_parameters(case.make_layer()),
        case.make_layer(),
        case.inputs(9),
    )
    expected = run_layer(layer, inputs)
    other(*inputs)
    other.load_state_dict(layer.state_dict())
    assert_close(run_layer(other, inputs), expected)


@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))],
    ids=["deepcopy", "pickle"],
)
@pytest.mark.usefixtures("convolution_path")
def test_copy_after_a_backward_pass_is_independent(case, clone):
    layer, inputs = case.make_layer(), case.inputs(9)
    run_backward(layer, inputs)
    copied, expected = clone(layer), run_layer(layer, inputs)
    perturb_parameters(layer)
    assert_close(run_layer(copied, inputs), expected)


@pytest.mark.usefixtures("convolution_path")
def test_to_float64(case, backend):
    layer, inputs = case.make_layer(), case.inputs(9)
    expected = run_layer(layer, inputs).double()
    out = run_layer(
        layer.to(torch.float64), map_float_tensors(torch.Tensor.double, inputs)
    )
    assert_close(out, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.usefixtures("convolution_path")
def test_bf16_autocast(case):
    layer, inputs = case.make_layer(), case.inputs(9)
    with torch.autocast("cpu", torch.bfloat16):
        out = run_layer(layer, inputs)
        run_backward(layer, inputs)
    nn.refresh_graphs(layer)
    assert_close(out.float(), run_layer(layer, inputs), atol=0.06, rtol=0.03)
    assert all(p.grad.isfinite().all() for p in layer.parameters())


@pytest.mark.usefixtures("convolution_path")
def test_one_node(case):
    layer, inputs = case.make_layer(), case.inputs(1)
    run_backward(layer, inputs)
    assert run_layer(layer, inputs).isfinite().all()
    assert all(p.grad.isfinite().all() for p in layer.parameters())


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].lazy])
def test_lazy_in_channels(name):
    case = CASES[name]
    lazy, layer = case.build(dict.fromkeys(WIDTHS, -1)).eval(), case.make_layer()
    loaded, inputs = copy.deepcopy(lazy), case.inputs(9)
    expected = run_layer(lazy, inputs)
    for other in layer, loaded:
        other.load_state_dict(lazy.state_dict())
        assert_close(run_layer(other, inputs), expected)


@pytest.mark.parametrize("name", [name for name in CASES if "cached" not in name])
@pytest.mark.usefixtures("fuse_small_graphs")
def test_gradcheck_in_inputs_and_parameters(name):
    layer = perturb_parameters(CASES[name].make_layer()).double()
    inputs = map_float_tensors(
        lambda x: x.double().requires_grad_(), CASES[name].inputs(7)
    )
    leaves, tree = tree_flatten((dict(layer.named_parameters()), inputs))

    def call_layer(*leaves):
        parameters, inputs = tree_unflatten(leaves, tree)
        return as_tensor(torch.func.functional_call(layer, parameters, inputs))

    assert torch.autograd.gradcheck(call_layer, leaves, fast_mode=True)


def test_sequential(case):
    layer, inputs = case.make_layer(), case.inputs(9)
    names = ", ".join("abcdef"[: len(inputs)])
    host = Sequential(names, [(layer, f"{names} -> out")])
    assert_close(run_layer(host, inputs), run_layer(layer, inputs))


def test_compile(case):
    torch.compiler.reset()
    layer = perturb_parameters(case.make_layer())
    inputs = map_float_tensors(torch.Tensor.requires_grad_, case.inputs(9))
    compiled = torch.compile(
        copy.deepcopy(layer), backend="aot_eager", fullgraph=case.one_graph
    )
    out, expected = run_layer(compiled, inputs), run_layer(layer, inputs)
    assert_close(out, expected)
    if expected.requires_grad:
        first = tree_leaves(inputs)[0]
        dense.assert_same(out, expected, [first], atol=1e-5, rtol=1e-4)


class Wrapper(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)


@pytest.mark.parametrize("name", ["LatentItemGraph", *ATTENTION])
def test_to_hetero_gives_each_node_type_its_own_layer(name):
    x = {"a": CASES[name].inputs(9)[0], "b": CASES[name].inputs(6)[0]}
    metadata = list(x), [("a", "r", "b"), ("b", "r", "a")]
    model = to_hetero(Wrapper(CASES[name].make_layer()), metadata)
    assert_close(model(x), {key: model.layer[key](x[key]) for key in x})
    first, second = (next(model.layer[key].parameters()) for key in x)
    assert first is not second


@pytest.mark.parametrize("name", ATTENTION)
def test_empty_batch(name):
    layer, inputs = CASES[name].make_layer(), CASES[name].inputs(4)
    assert layer(*tree_map(lambda x: x[:0], inputs)).shape == layer(*inputs)[:0].shape


def test_broken_extension_does_not_stop_the_import(tmp_path):
    for name in "torch_sparse", "torch_scatter", "pyg_lib":
        (tmp_path / f"{name}.py").write_text("raise OSError('undefined symbol')")
    code = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import torch;"
        "from pyg_mmrec import loader, nn; x = torch.eye(2);"
        "assert torch.equal(nn.ItemConv()(x, x.to_sparse()), x)"
    )
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True)
