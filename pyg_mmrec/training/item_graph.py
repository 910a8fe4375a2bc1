"""The graph that PMGT is pre-trained on."""

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.models.pmgt import node_features
from pyg_mmrec.nn import ItemConv
from pyg_mmrec.training.pretrain_settings import PretrainSettings
from pyg_mmrec.transforms import CO_INTERACTS, CoInteractionGraph
from pyg_mmrec.utils import Graph, normalize_graph
from pyg_mmrec.utils.graph import to_plain_index

_SKETCH_CHANNELS, _SKETCH_HOPS = 256, 2
_HELD_OUT_FRACTION, _MAX_HELD_OUT = 0.05, 2048


def item_graph(data: HeteroData, transform: CoInteractionGraph | None = None) -> Data:
    """The items with their features, joined by their training interactions.

    The `transform` is by default that of :class:`PretrainSettings`.

    A modality that has only a ready neighbour graph gets features that sketch it.
    """
    data = schema.to_interaction_data(data)
    x_dict, num_items = schema.features(data), schema.sizes(data)[1]
    for name, neighbors in schema.neighbor_graphs(data).items():
        if name not in x_dict:
            x_dict[name] = _sketch_features(neighbors, num_items)
    if not x_dict:
        raise InputError(
            "PMGT needs a modality, such as text_feat.npy, and the data has none"
        )
    edges = (transform or PretrainSettings().graph_transform())(data)[CO_INTERACTS]
    features = {name + schema.FEATURES: x for name, x in x_dict.items()}
    return Data(**edges, **features, num_nodes=num_items)


def hold_out_edges(graph: Data) -> tuple[Data, Tensor]:
    """The graph without a few edges in either direction, and those edges, each once.

    They depend on the graph alone. Self-loops and edges of weight 0 are dropped.
    """
    edge_index, size = to_plain_index(graph.edge_index).cpu(), graph.num_nodes
    keep = edge_index[0] != edge_index[1]
    if "edge_weight" in graph:
        keep &= graph.edge_weight.flatten().cpu() != 0
    key = edge_index.amin(0) * size + edge_index.amax(0)
    distinct = key[keep].unique()
    if len(distinct) < 4:
        raise InputError(
            f"the item graph has {len(distinct)} edges, too few to pre-train on"
        )
    count = min(max(int(len(distinct) * _HELD_OUT_FRACTION), 2), _MAX_HELD_OUT)
    generator = torch.Generator().manual_seed(0)
    held_out = distinct[torch.randperm(len(distinct), generator=generator)[:count]]
    keep &= ~torch.isin(key, held_out)

    rest = Data(edge_index=edge_index[:, keep], num_nodes=size)
    for name, x in node_features(graph).items():
        rest[name + schema.FEATURES] = x.cpu()
    if "edge_weight" in graph:
        rest.edge_weight = graph.edge_weight.flatten().cpu()[keep]
    return rest, torch.stack([held_out // size, held_out % size])


def _sketch_features(neighbors: Graph, num_items: int) -> Tensor:
    """Propagated random vectors, which are similar for items that share neighbours."""
    edge_index, cosine = neighbors
    graph = normalize_graph(edge_index, cosine.clamp(min=0), num_items)
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(num_items, _SKETCH_CHANNELS, generator=generator).to(cosine.device)
    for _ in range(_SKETCH_HOPS):
        x = ItemConv()(x, *graph)
    return x
