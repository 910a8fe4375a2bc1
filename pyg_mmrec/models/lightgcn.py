import copy

from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.models.graph_backbone import GraphBackbone
from pyg_mmrec.models.registry import register_model
from pyg_mmrec.utils import Pattern, SparseMatrix, power_mean


@register_model("lightgcn")
class LightGCN(GraphBackbone):
    r"""`"LightGCN: Simplifying and Powering Graph Convolution Network for
    Recommendation" <https://arxiv.org/abs/2002.02126>`_.

    .. math::
        \mathbf{X} = \frac{1}{L + 1} \sum_{l=0}^{L} \mathbf{A}^l \mathbf{E}

    The arguments are those of :class:`GraphBackbone`.
    """

    _matrix: SparseMatrix | None = None

    def average_layers(self, rows: Tensor | None) -> Tensor:
        tables = self.user_emb, self.item_emb
        # A move to another device or dtype replaces the buffers.
        if self._matrix is None or self._matrix.value is not self.edge_weight:
            source, target = self.edge_index
            size = sum(map(len, tables))
            pattern = Pattern.of_sorted(target, source, (size, size))
            self._matrix = SparseMatrix(pattern, self.edge_weight)
        return power_mean(self._matrix, tables, self.num_layers, rows)

    def get_serving_arrays(self, data: HeteroData) -> dict[str, Tensor]:
        """A user's vector is its ID embedding plus the sum of ``credit`` over its
        items, times a factor of the user's."""
        if self.adjacency != "symmetric":
            return {}
        shallower = copy.copy(self)
        shallower.num_layers -= 1
        item = shallower()[1] if shallower.num_layers else self.item_emb
        count = schema.pairs(data)[1].bincount(minlength=len(item)).to(item.device)
        return {"credit": item * count.clamp(min=1).rsqrt().unsqueeze(1)}
