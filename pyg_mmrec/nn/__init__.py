"""Layers and losses for any PyG model."""

from pyg_mmrec.nn.bpr_loss import BPRLoss
from pyg_mmrec.nn.context_encoder import ContextEncoder
from pyg_mmrec.nn.diversity_attention import DiversityAttention
from pyg_mmrec.nn.edge_loss import EdgeLoss
from pyg_mmrec.nn.feature_loss import FeatureLoss
from pyg_mmrec.nn.graph_filter import GraphFilter
from pyg_mmrec.nn.graph_layer import GraphLayer, refresh_graphs
from pyg_mmrec.nn.item_conv import ItemConv
from pyg_mmrec.nn.latent_item_graph import LatentItemGraph
from pyg_mmrec.nn.lattice_conv import LATTICEConv
from pyg_mmrec.nn.modality_attention import ModalityAttention
from pyg_mmrec.nn.modality_graph import ModalityGraph
from pyg_mmrec.nn.ngcf_conv import NGCFConv
from pyg_mmrec.nn.pair_heads import DCNHead, NCFHead, PairHead

__all__ = [
    "BPRLoss",
    "ContextEncoder",
    "DCNHead",
    "DiversityAttention",
    "EdgeLoss",
    "FeatureLoss",
    "GraphFilter",
    "GraphLayer",
    "ItemConv",
    "LATTICEConv",
    "LatentItemGraph",
    "ModalityAttention",
    "ModalityGraph",
    "NCFHead",
    "NGCFConv",
    "PairHead",
    "refresh_graphs",
]
