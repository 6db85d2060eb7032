"""What the names of a log's columns, or the keys of its records, mean."""

import functools
import re
from collections.abc import Collection, Iterable

from gridrun.agent.metrics.files.paths import is_named_as_log, words

# The first of these that a record has is its step. None of them is a metric.
_STEPS = (
    *("globalstep", "trainerglobalstep", "step", "trainstep", "currentsteps"),
    *("iteration", "trainingiteration", "iter", "iternum", "itr", "it", "update"),
    *("timetotaltimesteps", "totaltimesteps", "epoch", "epochs", "trainepoch", "round", "episode"),
    "steps",  # beside an episode, this is its length
)
_NO_METRICS = {"", "unnamed", "batch", "batchidx", "rank", "localrank", "pid", "seed", "fold"}
_TIMES = {"time", "timestamp", "ts", "date", "datetime", "walltime", "created", "createdat"}
_SPLITS = ("split", "phase", "mode", "stage", "subset")
_NAMES = ("metric", "name", "tag", "key")
_OF_DATA = {"id", "uid", "sampleid", "imageid", "exampleid", "docid", "label", "labels", "target"}
_OF_DATA |= {"pred", "preds", "prediction", "predictions", "predicted", "ytrue", "ypred", "text"}
_OF_DATA |= {"prompt", "completion", "response", "question", "answer", "messages", "inputids"}
_OF_DATA |= {"input", "output", "image", "filename", "sentence", "obs", "observation", "action"}
_SCORES = {"acc", "accuracy", "auc", "auroc", "ap", "map", "iou", "miou", "dice", "bleu", "rouge"}
_SCORES |= {"mse", "rmse", "mae", "mape", "nll", "ppl", "perplexity", "wer", "cer", "psnr", "ssim"}
_SCORES |= {"precision", "recall", "error", "err", "score", "reward", "return", "elbo", "fid"}


def step_keys(keys: Iterable[str]) -> list[str]:
    """The best first."""
    found = [key for key in keys if _plain(key) in _STEPS]
    return sorted(found, key=lambda key: _STEPS.index(_plain(key)))


def split_key(keys: Iterable[str]) -> str | None:
    """The one that says `train` or `val`, where records take turns."""
    return next((key for key in keys if key.lower() in _SPLITS), None)


def name_and_value_keys(keys: Iterable[str]) -> tuple[str, str] | None:
    """For a log with one record for each point."""
    lower = {key.lower(): key for key in keys}
    name = next((lower[key] for key in _NAMES if key in lower), None)
    return (name, lower["value"]) if name and "value" in lower else None


@functools.lru_cache(maxsize=4096)
def is_metric(key: str) -> bool:
    plain, last = _plain(key), _plain(key.rpartition("/")[2])
    if plain in _STEPS or last in _TIMES or last.endswith("timestamp"):
        return False
    return not (key.isascii() and plain in _NO_METRICS)


@functools.lru_cache(maxsize=4096)
def is_score(key: str) -> bool:
    is_listed = not _SCORES.isdisjoint(words(key))
    return (
        is_listed or re.search(r"loss|(?<![a-z])(f1|r2|top_?[15])(?!\d)", key.lower()) is not None
    )


def is_log(path: str, keys: Collection[str]) -> bool:
    """Whether a file whose records have these keys is about training, and not data."""
    if "metrics" in words(path.rpartition("/")[2]):
        return bool(step_keys(keys)) or _OF_DATA.isdisjoint(map(_plain, keys))
    if not _OF_DATA.isdisjoint(map(_plain, keys)):
        return False
    has_score = any(map(is_score, keys))
    if not step_keys(keys):
        return has_score and is_named_as_log(path)
    is_of_results = not {"result", "results"}.isdisjoint(words(path.rpartition("/")[2]))
    return has_score or is_named_as_log(path) or is_of_results


@functools.lru_cache(maxsize=4096)
def _plain(key: str) -> str:
    return "".join(words(key))
