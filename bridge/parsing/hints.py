"""What the words in a name suggest. A hint tips the scales; the numbers in a file decide."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

TRAIN = "train"
_WORD = re.compile(r"[A-Z]+\d*(?![a-z])|[^\W\d_][^\WA-Z_]*|\d[^\W_]*")

_TRAINING = frozenset({"train", "training", "learn"})
EVALUATING = frozenset({"val", "valid", "validation", "validate", "dev", "eval", "evaluation", "evaluations"})
_TESTING = frozenset({"test", "testing"})
SPLITS = _TRAINING | EVALUATING | _TESTING


def _word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


LOGS = _word_set(
    "log logs logging logger history histories hist progress curve curves metrics stats statistics scalars"
)
EVENTS = _word_set("tb tf tensorboard tensorboardx tfboard tboard board tblog tblogs summary summaries events tfevents")
SCORES = _word_set("result results metric metrics score scores summary report performance") | EVALUATING | _TESTING
SETTINGS = _word_set(
    "config configs configuration conf cfg arg args arguments param params parameters hparam hparams hyperparam "
    "hyperparams hyperparameter hyperparameters hyper hyp hps opt opts options setting settings flags variant"
)
OBJECTIVES = _word_set("loss losses reward rewards rew return returns logloss nll elbo ppl perplexity")
MEASURES = OBJECTIVES | _word_set(
    "cost acc accs accuracy accuracies error errors err score scores f1 auc auroc precision recall map iou miou dice "
    "mae mse rmse r2 psnr ssim fid bleu rouge wer cer top1 top5 kl entropy success lr pearson spearman"
)
_OF_A_MODEL = MEASURES - _word_set("cost error errors err score scores success map return returns entropy lr")
_LOWER_IS_BETTER = _word_set("loss losses logloss nll ppl perplexity cost error errors err mae mse rmse fid wer cer")
_HIGHER_IS_BETTER = MEASURES - _LOWER_IS_BETTER - _word_set("kl entropy lr")
_NOT_THE_MEASURE_ITSELF = _word_set("std var variance scale weight coef coeff lambda count frac norm time len length")
HYPERPARAMETERS = _word_set(
    "lr batch batchsize bs epochs seed optimizer optim momentum decay dropout gamma warmup scheduler hidden layers"
)
OUTPUT = _word_set("out outdir output save log logs logging logdir work workdir tb tensorboard run exp")
TRIALS = _word_set("seed fold trial run repeat rep replicate")
_GENERIC_WORDS = (
    LOGS
    | EVENTS
    | (SCORES - SPLITS)
    | SETTINGS
    | _word_set("run runs out output outputs save saved saves model models checkpoint checkpoints ckpt ckpts weights")
    | _word_set("csv json jsonl info final all per by and plots learning lm harness")
)

# From the finest kind of counter to the coarsest.
_COUNTERS = (
    _word_set("timestep timesteps step steps frame frames interacts"),
    _word_set("iter iters iteration iterations itr it update updates nupdates batch batches minibatch"),
    _word_set("epoch epochs episode episodes round rounds generation gen tick"),
)
COARSEST = len(_COUNTERS) - 1
_EVERY_COUNTER = frozenset().union(*_COUNTERS)
_COUNTER_QUALIFIERS = _TRAINING | _word_set(
    "total num n global current cur env environment agent so far idx index no nr number id count i done"
)
_TRAINING_COUNTERS = _EVERY_COUNTER - _word_set(
    "step steps frame frames it batch batches round rounds generation gen tick update updates episode episodes"
)
_ONE_OF_SEVERAL = re.compile(r"(?<![a-z])(seed|k?fold|trial|rep|repeat|split)[-_= ]?\d", re.IGNORECASE)
_SLURMS_OWN_NAME = re.compile(r"slurm[-_.](\d{1,12}(?:_\d{1,7})?)\.(?:out|err|log)")
_ROTATION = re.compile(r"(?<=\.(?:log|txt|out|err))[.-](\d{1,3}|20\d\d-?\d\d-?\d\d[\d_-]*)(?:\.(?:gz|bz2|xz))?$")
_RANK = re.compile(r"[-_.]?(?<![a-z])(?:global|local)?rank[-_=]?(\d+)", re.IGNORECASE)


@lru_cache(maxsize=1 << 14)
def words(name: str) -> tuple[str, ...]:
    """`val`, `box`, `loss` for `val/BoxLoss`."""
    return tuple(word.lower() for word in _WORD.findall(name))


def has(name: str, wanted: frozenset[str]) -> bool:
    return not wanted.isdisjoint(words(name))


@lru_cache(maxsize=1 << 14)
def _names_one_of(name: str, measures: frozenset[str]) -> bool:
    """Also where its capitals or a number hide it, as in `mIoU` and `Rouge1`."""
    return has(name, measures) or not measures.isdisjoint(re.findall("[a-z]+", name.lower())) or is_loss(name)


def is_measure(name: str) -> bool:
    return _names_one_of(name, MEASURES)


def is_loss(name: str) -> bool:
    """Also `valloss` and `loss1`, but not `gloss`."""
    bare = (word.rstrip("0123456789") for word in words(name))
    return any(word in ("loss", "losses") or (word.endswith(("loss", "losses")) and len(word) > 5) for word in bare)


def has_objective(name: str) -> bool:
    """Whether it names what a training optimises. A shop has returns too."""
    return has(name, OBJECTIVES - {"return", "returns"}) or is_loss(name)


def is_score(name: str) -> bool:
    """Whether it names a model's quality, and not what any program may count."""
    return _names_one_of(name, _OF_A_MODEL)


def is_hyperparameter(name: str) -> bool:
    return has(name, HYPERPARAMETERS) or {"learning", "rate"} <= set(words(name))


def split_in(name: str) -> str | None:
    """TRAIN for any word for it, else the split as the name has it."""
    found = [word for word in words(name) if word in SPLITS]
    others = [word for word in found if word not in _TRAINING]
    return others[0] if others else TRAIN if found else None


def split_of_folder(name: str, beside: Collection[str]) -> str | None:
    """The split that a folder is named after. `test_lr` names an experiment, unless `train_lr` is beside it."""
    split, own = split_in(name), own_words(name)
    if split is None or not own:
        return split
    return split if any(split_in(other) not in (None, split) and own_words(other) == own for other in beside) else None


def is_evaluation(name: str) -> bool:
    """Unlike `test`, these words are hardly ever the name of an experiment."""
    return has(name, EVALUATING)


@lru_cache(maxsize=1 << 14)
def counter_rank(name: str) -> int | None:
    """For a column that may count a training's progress; a lower rank is a finer count. None for any other."""
    parts = words(name.rpartition("/")[2])
    if len(name) > 60 or re.search("[:=]", name) or not set(parts) <= _EVERY_COUNTER | _COUNTER_QUALIFIERS:
        return None
    return next((rank for rank, counters in enumerate(_COUNTERS) if counters.intersection(parts)), None)


def counts_training(name: str) -> bool:
    """Recipes have steps and films have frames, but only a training has epochs or a global step."""
    parts = words(name)
    return counter_rank(name) is not None and (
        has(name, _TRAINING_COUNTERS) or bool({"global", "total", "train", "training", "env"}.intersection(parts))
    )


def own_words(name: str, known: Iterable[str] = ()) -> tuple[str, ...]:
    """The words that say whose a file is, and not what it holds: `resnet` for `resnet_val_loss_per_epoch`."""
    others = _GENERIC_WORDS | SPLITS | MEASURES | _EVERY_COUNTER | set(known)
    return tuple(word for word in words(name) if word not in others)


def is_kind_of_folder(name: str) -> bool:
    """Whether the name only says what kind of thing the folder holds, as `logs` and `saved_models` do."""
    return has(name, _GENERIC_WORDS) and set(words(name)) <= _GENERIC_WORDS | _TRAINING | {"dir"}


def is_one_of_several(name: str) -> bool:
    """Whether the name numbers a repetition, as `seed_1` and `fold3` do."""
    return bool(_ONE_OF_SEVERAL.search(name))


def job_id_in(name: str) -> str | None:
    """The job id in SLURM's `slurm-123.out`, or in `slurm-123_4.out` for a task of an array."""
    found = _SLURMS_OWN_NAME.fullmatch(name)
    return found[1] if found else None


def unrotated(name: str) -> str:
    """`train.log` for `train.log.1` and `train.log.2026-01-31`, to which a logger has moved its older lines."""
    return _ROTATION.sub("", name)


def rank_in(name: str) -> int | None:
    found = _RANK.search(name)
    return int(found[1][:9]) if found else None


def without_rank(name: str, beside: Collection[str]) -> str:
    """`log.csv` for `log_rank1.csv`, if the first process's file is beside it. Otherwise it may be a LoRA rank."""
    if rank_in(name) is None:
        return name
    bare = _RANK.sub("", name)
    first = (other for other in beside if rank_in(other) in (0, 1) and _RANK.sub("", other) == bare)
    return bare if any(rank_in(other) == 0 or bare in beside for other in first) else name


def direction(key: str) -> int:
    """1 where a higher value is better, -1 where a lower one is, and 0 where the name does not say."""
    telling = [word for word in words(key) if word in _LOWER_IS_BETTER or word in _HIGHER_IS_BETTER]
    if not telling or has(key, _NOT_THE_MEASURE_ITSELF):
        return 0
    return -1 if not _LOWER_IS_BETTER.isdisjoint(telling) else 1
