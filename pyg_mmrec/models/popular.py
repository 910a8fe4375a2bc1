from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.models.base import RecommenderModel
from pyg_mmrec.models.registry import register_model
from pyg_mmrec.scoring import PopularScorer


@register_model("popular")
class Popular(RecommenderModel):
    """Ranks items by their number of training interactions: the baseline."""

    uses_gradients = uses_features = False
    scorer_class = PopularScorer

    count: Tensor

    def __init__(self, data: HeteroData) -> None:
        super().__init__(data)
        count = schema.pairs(data)[1].bincount(minlength=self.num_items)
        self.register_buffer("count", count.float().unsqueeze(1))

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.count.new_ones(self.num_users, 1), self.count

    def get_scorer_arrays(self) -> dict[str, Tensor]:
        user, item = self()
        return {"user": user, "item": item.T, "taste": item.new_ones(item.shape)}
