"""How true the estimate is, and how good the exported model, on many small training sets.

python -m benchmarks.small_data embed DATA WORK    stores the default backbones' features in WORK
python -m benchmarks.small_data draws WORK         cross-validation beside one split

Each draw is a sweep of the default backbones' probes and ensembles, whose steps run in this process
and look their features up. The images that a draw leaves out give the truth.
"""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from threadpoolctl import threadpool_limits

from adaptation.devices import fastest_precision
from adaptation.methods.convex_probe import ZeroShot, prompts_for
from adaptation.models.backbones import TEXT_FILE
from adaptation.models.network import Encoder
from adaptation.models.text_tower import zero_shot_head
from adaptation.seeding import ids_of
from adaptation.steps import Features, TextWeights, Weights
from benchmarks.views import altered
from evaluation.analysis.expectation import expected_accuracy
from evaluation.metrics.scoring import predictions_of
from orchestrator.init.given import sweep_from
from orchestrator.inputs.ingest import Ingest
from orchestrator.planning.steps import Latency, TotalLatency
from orchestrator.results.stored_plan import Plan
from orchestrator.results.tables import Tables
from orchestrator.store.attempt import Attempt
from orchestrator.store.location import Location
from orchestrator.store.records import Record
from orchestrator.store.store import Store
from orchestrator.worker.run_step import run_step
from tests.support import cpu_workspace

SIZES, REPEATS, GROUPS, VIEWS = (100, 250, 600), 3, 600, 3
SOURCES = "elpv", "pacs", "cifar10"
CASES = list(product(SOURCES, SIZES, (False, True), (False, True), range(REPEATS)))


def originals(data, source):
    if source == "elpv":
        table = pd.read_csv(data / "elpv/labels.csv")
        return table.assign(path=[data / "elpv" / path for path in table.path])[["path", "label"]]
    paths = sorted((data / {"pacs": "pacs/photo", "cifar10": "cifar10/train"}[source]).glob("*/*"))
    table = pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths]})
    return table.sample(min(len(table), 2000), random_state=0)


def sweep_of(table, **data):
    train = table[["path", "label", "group"]].astype(str)
    keys = {"train": train, "corruptions": None, **data}
    return sweep_from({"data": keys, "grid": {"protocols": ["LP"], "seeds": [0]}}, (), print)


def name_of(backbone):
    return f"{backbone.architecture} at {backbone.image_size} px"


def embed(data, work, source):
    """Store each image's features. The first GROUPS images also get altered views."""
    rng, table = np.random.default_rng(0), originals(data, source)
    table = table.sample(frac=1, random_state=0).assign(group=range(len(table)), view=0)
    views = table[:GROUPS].loc[table.index[:GROUPS].repeat(VIEWS - 1)].assign(view=1)
    (work / source).mkdir(parents=True, exist_ok=True)
    paths = [work / source / f"{number}.png" for number in rng.permutation(len(views))]
    for original, path in zip(views.path, paths, strict=True):
        altered(Image.open(original).convert("RGB"), rng).save(path)
    table = pd.concat([table, views.assign(path=paths)]).astype(str)
    ingest, features = Ingest(sweep_of(table)), {}
    for pretrained in ingest.pretrained:
        encoder = Encoder(pretrained.backbone, fastest_precision(torch.device("cpu")))
        encoder.body.load_state_dict(load_file(pretrained.weights))
        train = ingest.splits.sized(pretrained.backbone.image_size, None).train
        pixels = torch.from_numpy(np.concatenate(list(train.pixels()))).permute(0, 3, 1, 2)
        features[name_of(pretrained.backbone)] = encoder.frozen().extract(pixels).numpy()
        if tower := pretrained.text_tower:
            tensors = load_file(pretrained.folder / TEXT_FILE)
            prompts = prompts_for(train.classes, {})
            save_file(zero_shot_head(tower, tensors, prompts), work / f"{source}.safetensors")
    listed = train.listing.table
    found = listed[["image", "digest", "unit"]].rename(columns={"image": "path"})
    found.merge(table, on="path").to_parquet(work / f"{source}.parquet")
    np.savez(work / f"{source}.npz", **features)


@cache
def stored(work, source):
    return pd.read_parquet(work / f"{source}.parquet"), dict(np.load(work / f"{source}.npz"))


def drawn(table, size, uneven, grouped, rng):
    """Return a training set, and the images that share no group with it."""
    table = table[table.group.astype(int) < GROUPS] if grouped else table[table.view == "0"]
    groups = table.drop_duplicates("group")
    classes = rng.permutation(groups.label.unique())
    shares = np.geomspace(1, 5 if uneven else 1, len(classes))
    counts = np.maximum(np.round(shares / shares.sum() * size / (VIEWS if grouped else 1)), 2)
    own = ((groups.group[groups.label == c], int(n)) for c, n in zip(classes, counts, strict=True))
    chosen = np.concatenate(
        [rng.permutation(names)[: min(n, len(names) * 2 // 3)] for names, n in own]
    )
    train = table[table.group.isin(chosen)]
    return train, table[~table.unit.isin(train.unit)]


def swept(work, source, sweep, rest, folder):
    """Return a sweep's estimate and its winner's plain interval, and two tables of predictions.

    Those are the winner's on the held-out images, and the exported model's on the `rest`.
    """
    table, features = stored(work, source)
    ingest, store = Ingest(sweep), Store.create(Location(str(folder / "out")), [])
    plan, workspace = Plan(ingest.sweep, ingest.inputs), cpu_workspace(store, folder / "scratch")
    schedule = plan.schedule({})
    rows = pd.Series(range(len(table)), ids_of(table.digest)).groupby(level=0).first()
    while step := schedule.start():
        if isinstance(step, Weights | TextWeights | Latency | TotalLatency):
            record = Record(key=step.key, status="complete", result={"metrics": {}})
        elif isinstance(step, Features):
            with Attempt(store, step) as attempt:
                own = features[name_of(step.network.weights.backbone)]
                attempt.write_arrays(features=own[rows[workspace.array(step.images, "ids")]])
                record = attempt.commit(status="complete")
        elif isinstance(step, ZeroShot):
            with Attempt(store, step) as attempt:
                attempt.write("head.safetensors", [(work / f"{source}.safetensors").read_bytes()])
                record = attempt.commit(status="complete")
        else:
            record = (
                ingest.write(step, store) if step.on_driver else run_step(step, workspace, "", 60)
            )
        schedule.finish(record)
    analysis = Tables(plan, schedule, store).analysis()
    winner = analysis.comparison.winner
    estimate = expected_accuracy(analysis.comparison, winner)  # Even from very few groups.
    plain = [end[winner] for end in analysis.stats[estimate.metric].intervals()[:3]]
    run = schedule.graph.runs[winner]
    model = run.refit or run.model
    temperature = schedule.records[run.evaluation.key].result["temperature"]
    own = (features[name_of(each.weights.backbone)] for each in model.network.members)
    logits = model.restore(workspace).head(torch.from_numpy(np.hstack(list(own))[rest.index]))
    labels = pd.Index(model.train.classes).get_indexer(rest.label)
    new = predictions_of(labels, logits.detach().numpy(), temperature)
    return estimate, plain, workspace.table(run.evaluation.predictions[0], "predictions"), new


def outcome(work, number, case, **keys):
    """Return `swept` for one draw. It is kept in WORK, where other benchmarks find it too."""
    source, size, uneven, grouped, _ = case
    if not (file := work / f"{number}-{'-'.join(map(str, (*case, *keys)))}.pickle").exists():
        rng = np.random.default_rng([1, number])
        train, rest = drawn(stored(work, source)[0], size, uneven, grouped, rng)
        with tempfile.TemporaryDirectory() as folder:
            pd.to_pickle(swept(work, source, sweep_of(train, **keys), rest, Path(folder)), file)
    return pd.read_pickle(file)


def one_draw(work, number, case):
    row = dict(zip(("source", "images", "uneven", "grouped"), case, strict=False))
    for name, keys in (("folds", {}), ("split", {"validation": 0.15})):
        estimate, plain, held_out, new = outcome(work, number, case, **keys)
        recalls = (new.label == new.prediction).groupby(new.label).mean()
        # New images like the training ones have its mix of classes.
        if name == "folds":
            balanced = estimate.metric == "balanced_accuracy"
            mix = held_out.label.value_counts(normalize=True)
        row[f"{name}_truth"] = recalls.mean() if balanced else (recalls * mix).sum()
        given = (estimate.value, estimate.low, estimate.high) if name == "folds" else plain
        row |= zip((f"{name}_{end}" for end in ("value", "low", "high")), given, strict=True)
    return row


def summarised(rows):
    found = {"draws": len(rows), "gain": (rows.folds_truth - rows.split_truth).mean()}
    for name in ("folds", "split"):
        value, low, high, truth = (rows[f"{name}_{c}"] for c in ("value", "low", "high", "truth"))
        found[f"{name} error"] = (value - truth).mean()
        found[f"{name} covers"] = truth.between(low, high).mean()
        found[f"{name} width"] = (high - low).mean()
    return pd.Series(found | {"width ratio": found["folds width"] / found["split width"]})


def one_thread():
    torch.set_num_threads(1)
    threadpool_limits(1)


def main(command, *folders):
    folders = [Path(folder).resolve() for folder in folders]
    if command == "embed":
        for source in SOURCES:
            embed(*folders, source)
        return
    with ProcessPoolExecutor(os.cpu_count(), initializer=one_thread) as pool:
        rows = pd.DataFrame(pool.map(partial(one_draw, *folders), range(len(CASES)), CASES))
    rows.to_csv(folders[0] / "draws.csv")
    print(summarised(rows).round(4).to_string())
    for column in ("source", "images", "uneven", "grouped"):
        print(rows.groupby(column).apply(summarised).round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
