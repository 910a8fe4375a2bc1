"""Run by torchrun: each rank works alone and then with the other, and compares."""

import torch
import torch.distributed as dist
from torch.testing import assert_close

from pyg_mmrec import evaluate, fit, schema
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.loader import MCNLinkLoader
from pyg_mmrec.training import PretrainSettings, build_model, item_graph, make_settings
from pyg_mmrec.training.pretraining_task import PretrainingTask
from pyg_mmrec.training.ranking_task import RankingTask
from pyg_mmrec.transforms import RandomSplit
from pyg_mmrec.utils import ann, knn_graph, search, shared_job
from pyg_mmrec.utils.distributed import get_job_group
from tests.settings import select_settings

DATA = RandomSplit()(synthetic_catalogue(300, 200, num_tastes=20, items_per_user=14))


def compute_gradients(task, batches):
    found = []
    for batch in batches:
        task.compute_losses(batch)["loss"].backward()
        found.append({name: p.grad for name, p in task.model.named_parameters()})
        task.optimizer.zero_grad()
    return found


def compute_ranking_gradients(model, **given):
    selected = select_settings(model, channels=16, dropout=0, device="cpu", **given)
    settings = make_settings(**selected)
    task = RankingTask(build_model(DATA, settings), DATA, settings)
    for group in task.optimizer.param_groups:
        group["lr"] = 0.0  # On large data, a head steps within the loss.
    batch = next(iter(task.loader))
    return compute_gradients(
        task, [batch[:, :n] for n in ([40] if given else [41, 40, 1])]
    )


def compute_pretraining_gradients(preset, **given):
    settings = PretrainSettings.of(preset, channels=16, device="cpu", **given)
    task = PretrainingTask(item_graph(DATA), settings)
    for lin in task.model.feature_loss.lins.values():
        torch.nn.init.normal_(lin.weight)  # At zero, they would pass on no gradient.
    loop = torch.tensor([[3], [3]])  # One context, so that a rank has none.
    lone = MCNLinkLoader(
        task.graph, edge_label_index=loop, neighbor_sampler=task.sampler
    )
    batches = [*list(task.loader)[-2:], *(lone if settings.in_batch else [])]
    return (
        compute_gradients(task, batches),
        task.compute_validation_score(),
        task.model.embed(task.graph),
    )


def compute_metrics(model, **options):
    model = build_model(DATA, make_settings(**select_settings(model, channels=16)))
    return dict(evaluate(model, DATA, **options))


def train_weights(model):
    model = build_model(DATA, make_settings(**select_settings(model, channels=16)))
    fit(model, DATA, progress=False, epochs=2, lr=1e-3, device="cpu")
    return model.state_dict()


def search_neighbors(exact):
    x = schema.features(synthetic_catalogue(10, 1500, 20))["image"]
    return knn_graph(x, exact=exact, group=get_job_group())


def compare_with_one_process(job, *args, tolerance=1e-6, **kwargs):
    torch.manual_seed(0)
    alone = job(*args, **kwargs)
    with shared_job():
        torch.manual_seed(0)
        assert_close(job(*args, **kwargs), alone, atol=tolerance, rtol=1e-4)


def main():
    dist.init_process_group("gloo")
    search._CPU_TILE, ann._QUERY_BLOCK_SIZE = 64, 200
    for model in "lattice", "ngcf", "ncf":
        compare_with_one_process(compute_ranking_gradients, model)
    compare_with_one_process(
        compute_ranking_gradients, "dcn", large=True, batch_size=10
    )
    compare_with_one_process(compute_pretraining_gradients, "default", batch_size=33)
    compare_with_one_process(
        compute_pretraining_gradients, "default", batch_size=33, feature_weight=0
    )
    compare_with_one_process(compute_pretraining_gradients, "paper", batch_size=33)
    for model in "popular", "lattice", "hybrid", "dcn":
        compare_with_one_process(compute_metrics, model, tolerance=0)
    compare_with_one_process(
        compute_metrics, "hybrid", negatives=20, max_users=100, tolerance=0
    )
    for exact in True, False:
        compare_with_one_process(search_neighbors, exact)
    for model in "lightgcn", "filter":
        compare_with_one_process(train_weights, model, tolerance=1e-4)

    with shared_job():  # Each rank draws its own dropout.
        assert_close(
            *get_job_group().all_gather_objects(train_weights("ngcf")), atol=0, rtol=0
        )
    # Outside `shared_job`, a caller's ranks may each search other data.
    assert knn_graph(torch.randn(20 + dist.get_rank(), 4), 2)[1].shape[0] > 0
    print("compared")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
