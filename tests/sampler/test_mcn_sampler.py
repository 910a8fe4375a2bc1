from collections import Counter

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.sampler import NodeSamplerInput

from pyg_mmrec.sampler import MCNSampler


def make_graph(neighbors, weight=None, num_nodes=None):
    edges = [(j, i) for i, listed in neighbors.items() for j in listed]
    edge_index = torch.tensor(edges, dtype=torch.long).view(-1, 2).T
    data = Data(edge_index=edge_index, num_nodes=num_nodes or int(edge_index.max()) + 1)
    if weight is not None:
        data.w = torch.tensor(weight, dtype=torch.float64)
    return data


def sample_contexts(data, seeds, fanouts, size=10):
    sampler = MCNSampler(data, fanouts, size, "w" if "w" in data else None)
    out = sampler.sample_from_nodes(NodeSamplerInput(None, torch.tensor(seeds)))
    found = [[] for _ in seeds]
    rows = out.col.tolist(), out.node[out.row].tolist(), out.edge_score.tolist()
    for seed, node, score in zip(*rows, strict=True):
        found[seed].append((node, score))
    return found


def sample_reference_context(draw_neighbors, seed, fanouts, size):
    entries, score = [seed], {}
    for hop, fanout in enumerate(fanouts):
        entries = [t for node in entries for t in draw_neighbors(node, fanout)]
        for t in entries:
            score[t] = score.get(t, 0) + len(fanouts) - hop
    score = {t: value for t, value in score.items() if t not in (seed, None)}
    return sorted(score.items(), key=lambda entry: -entry[1])[:size]


def generate_splitmix(counter):
    while True:
        counter = (counter + 0x9E3779B97F4A7C15) % 2**64
        bits = (counter ^ counter >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        yield bits ^ bits >> 31


def test_scores_on_a_directed_chain():
    chain = make_graph({0: [3], 3: [2], 2: [1]})
    assert sample_contexts(chain, [0, 2, 1], [4, 3, 2]) == [
        [(2, 24), (1, 24), (3, 12)],
        [(1, 12)],
        [],
    ]


def test_seed_is_expanded_but_not_in_its_context():
    assert sample_contexts(make_graph({0: [1], 1: [0]}), [0], [4, 3, 2]) == [
        [(1, 12 + 24)]
    ]


@pytest.mark.parametrize("case", range(8))
def test_equals_reference_with_the_same_random_numbers(case):
    torch.manual_seed(case)
    neighbors = {
        i: torch.randint(40, (int(torch.randint(7, ())),)).tolist() for i in range(40)
    }
    fanouts, size = torch.randint(1, 6, (case % 4 + 1,)).tolist(), case * 2 + 1
    torch.manual_seed(case)
    bits = generate_splitmix(int(torch.randint(1 << 62, ())))

    def draw_neighbors(node, count):
        own, numbers = neighbors.get(node), [next(bits) >> 32 for _ in range(count)]
        return [own[number * len(own) >> 32] if own else None for number in numbers]

    seeds = [*range(40), 3, 3]
    expected = [
        sample_reference_context(draw_neighbors, seed, fanouts, size)
        if neighbors[seed]
        else []
        for seed in seeds
    ]
    torch.manual_seed(case)
    assert (
        sample_contexts(make_graph(neighbors, num_nodes=40), seeds, fanouts, size)
        == expected
    )


@pytest.mark.parametrize("scale", [1, 1e-300, 1e306])
@pytest.mark.parametrize("weight", [[1, 0, 2, 50, 0.5, 7, 0, 20], [3] * 8])
def test_draws_are_proportional_to_weight(weight, scale):
    star = make_graph({0: range(1, 9), 1: [0]}, [w * scale for w in weight] + [1])
    drawn = dict(sample_contexts(star, [0], [200_000])[0])
    expected = {t: 200_000 * w / sum(weight) for t, w in enumerate(weight, 1) if w}
    assert drawn.keys() == expected.keys()
    chi_square = sum((drawn[t] - e) ** 2 / e for t, e in expected.items())
    assert chi_square < 24.3  # p = 0.001 at 7 degrees of freedom.


def test_tie_breaking_is_independent_of_node_index():
    found = sample_contexts(make_graph({0: range(1, 101)}), [0] * 4000, [5], size=1)
    low = Counter(context[0][0] <= 50 for context in found)[True]
    assert abs(low - 2000) < 130


def test_edges_of_weight_zero_leave_a_node_isolated():
    assert sample_contexts(make_graph({0: [1], 1: [0]}, [0, 1]), [0, 1], [2]) == [
        [],
        [(0, 2)],
    ]


@pytest.mark.parametrize("bad", [-1, float("nan"), float("inf")])
def test_invalid_weights_raise(bad):
    with pytest.raises(ValueError, match=f"finite and not negative .found {bad}"):
        MCNSampler(make_graph({0: [1, 2]}, [1, bad]), weight_attr="w")


@pytest.mark.parametrize("node", [-1, 3])
def test_unknown_nodes_raise(node):
    with pytest.raises(ValueError, match=f"Unknown node {node}"):
        sample_contexts(make_graph({0: [1, 2]}), [0, node], [2])
    with pytest.raises(IndexError, match=f"index {node}"):
        MCNSampler(make_graph({0: [node]}, num_nodes=3))


@pytest.mark.parametrize("fanouts", [[], [-1], [2, 0], [1.5], [9999, 9999]])
def test_invalid_fanouts_raise(fanouts):
    with pytest.raises(ValueError, match="num_neighbors"):
        MCNSampler(make_graph({0: [1]}), fanouts)
