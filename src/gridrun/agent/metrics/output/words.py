"""What words mean in a training log. All of them are compared in lower case."""

import re


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


HELD_OUT = _set("val valid validation validating dev test testing eval evaluation evaluating")
PHASES = HELD_OUT | _set("train training")
QUALIFIERS = PHASES | _set(
    "avg average mean median min max best final total running current last ema top-0 top0 macro "
    "root squared absolute micro weighted balanced grad gradient learning batch epoch step "
    "episode policy value"
)
LEVELS = _set("info debug notice")
PROSE = _set(
    "a an the is are was were be has have had to from by of in on at for with than and or not "
    "after before about over under into using loading saving took takes got found"
)
LINKS = _set("is was of")
UNITS = _set(
    "s ms us µs ns sec secs second seconds min mins minute minutes h hr hrs hour hours days "
    "b kb mb gb tb kib mib gib tib bytes k m g hz mhz ghz fps"
)
SOFTWARE = _set("python torch pytorch cuda cudnn nccl numpy tensorflow keras jax pip driver gcc")

_MEASURES = _set(
    "loss losses acc accuracy error err score reward return ppl perplexity bpc bpb nll elbo kl "
    "entropy f0 auc auroc ap map iou miou dice bleu rouge wer cer mse rmse mae mape r0 psnr ssim "
    "fid precision recall prec lr norm objective metric cost top0"
)
_NO_METRICS = _set(
    "time times timestamp ts date datetime elapsed eta remaining runtime duration took walltime "
    "dt ms sec secs second seconds minutes hours throughput speed fps sps ips wps ups version "
    "port pid rank errno exitcode line lineno seed params parameters flops flos modules device "
    "localhost host address addr ip url path id"
)
_NOT_THESE = _set("data v_num world_size exit_code return_code status_code total_flos") | SOFTWARE
_PARTS = re.compile(r"[^\W_]+")


def parts(name: str) -> list[str]:
    return _PARTS.findall(name.lower())


def is_measure(word: str) -> bool:
    return not _MEASURES.isdisjoint(parts(word))


def has_phase(name: str) -> bool:
    return not PHASES.isdisjoint(parts(name))


def is_held_out(name: str) -> bool:
    return not HELD_OUT.isdisjoint(parts(name))


def is_no_metric(name: str) -> bool:
    """`step_time` and `tokens/s` are none, but `rank_loss` is one."""
    name = name.lower()
    if name in _NOT_THESE or name.endswith(("/s", "/it")):
        return True
    words = parts(name)
    return not _NO_METRICS.isdisjoint(words) and (
        words[-1] in _NO_METRICS or _MEASURES.isdisjoint(words)
    )
