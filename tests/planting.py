"""Writes run folders with a planted value: under any name, spelt and wrapped in any way, in any kind of file."""

import base64
import gzip
import html
import io
import json
import pickle
import string
import tarfile
import uuid
import zipfile
from typing import NamedTuple
from urllib.parse import quote

import yaml

from bridge.testing import media
from tests import stores
from tests.events import START, scalar, write_events
from tests.helpers import age, write

ALPHANUMERIC = string.ascii_letters + string.digits


def drawn(random, letters, length):
    return "".join(random.choices(letters, k=length))


KEYS = {
    "hex": lambda random: drawn(random, "0123456789abcdef", random.choice([32, 40])),
    "mixed": lambda random: drawn(random, ALPHANUMERIC, random.choice([20, 25, 48])),
    "lower": lambda random: drawn(random, string.ascii_lowercase + string.digits, 32),
    "base64": lambda random: base64.urlsafe_b64encode(random.randbytes(30)).decode().strip("-_"),
    "uuid": lambda random: str(uuid.UUID(int=random.getrandbits(128))),
    "hub": lambda random: "hf_" + drawn(random, string.ascii_letters, 34),
    "project": lambda random: "sk-proj-" + drawn(random, ALPHANUMERIC, 48),
}
KEY_NAMES = ["api key", "wandb api key", "hub token", "token", "key", "kaggle key", "client secret", "db password"]
SPELLINGS = {
    "snake": "_".join,
    "upper": lambda words: "_".join(words).upper(),
    "kebab": "-".join,
    "camel": lambda words: words[0] + "".join(map(str.title, words[1:])),
    "dotted": lambda words: "logger." + "_".join(words),
}
ASSIGNMENTS = [
    "{name}={value}",
    "+ export {name}={value}",
    "{name}: {value}",
    "{name} = '{value}'",
    "python train.py --{name} {value} --lr 3",
    "Namespace(lr=3, {name}='{value}')",
    '{{"lr": 3, "{name}": "{value}"}}',
    "{{'{name}': ['{value}']}}",
    "['up.py', '--{name}', '{value}']",
    'os.environ["{name}"] = "{value}"',
    "  {name} .............. {value}",
    "│ {name} │ {value} │",
    "| who | {name} | score |\n|---|---|---|\n| me | {value} | 3 |",
    "cmd:\n  - --{name}\n  - {value}",
    "- name: {name}\n  value: {value}",
    "https://host/x?{name}={value}&page=2",
    "<{name}>{value}</{name}>",
]
MENTIONS = [
    "+ wandb login {value}",
    "using {name} {value} now",
    "curl -u me:{value} host",
    "db at pg://me:{value}@host",
    "bad {name} for bob: {value}.",
]


def coloured(text, value):
    return text.replace(value, f"\x1b[1;35m{value}\x1b[0m").replace("=", "\x1b[0m=")


WRAPPINGS = {
    "plain": lambda text, value: text,
    "colours": coloured,
    "json": lambda text, value: json.dumps({"said": f"then\n{text}\n"}),
    "coloured json": lambda text, value: json.dumps([coloured(text, value)]),
    "json twice": lambda text, value: json.dumps(json.dumps(text)),
    "repr": lambda text, value: repr(f"then\n{text}\n"),
    "url": lambda text, value: f"GET /?q={quote(text)} done",
    "html": lambda text, value: f"<pre> {html.escape(text)} </pre>",
    "crlf": lambda text, value: text.replace("\n", "\r\n") + "\r",
}


class Plant(NamedTuple):
    name: str
    value: str
    text: str
    """The value under its name, as a program may print it."""


def secret(random):
    """A password may be short. It is then found only where it is assigned."""
    words = random.choice(KEY_NAMES).split()
    is_short = words[-1] == "password" and random.random() < 0.5
    value = f"Zq{random.randrange(100, 1000)}x" if is_short else random.choice(list(KEYS.values()))(random)
    return _plant(random, words, value, ASSIGNMENTS if is_short else ASSIGNMENTS + MENTIONS)


LOOK_ALIKES = {
    "token": ["char", "toy", "sks", "first", "Washington", "mean_pooling", "[CLS]", "~/.cache/token"],
    "pad token": ["pad", "endoftext", "padding0000"],
    "initializer token": ["toy", "sculpture"],
    "key": ["text", "input_ids", "encoder.layer.0.attention.weight", "resnet50_imagenet1k_v2", "validation/loss"],
    "cache key": ["9f86d081884c7d659a2feaa0c55ad015"],
    "pwd": ["/home/me/project", "/scratch/u8f3k2l9d0s1q7w4/run"],
    "api key": ["None", "YOUR_API_KEY", "OPENAI_API_KEY", "/etc/keys/openai"],
    "api key path": ["keys/openai"],
    "max tokens": ["2048"],
    "tokenizer": ["meta-llama/Llama-3.1-8B-Instruct"],
    "credentials": ["./gcp.json"],
    "revision": ["3f9a1c7e5b2d4086a9e1c3b5d7f90246813579bd"],
}


def look_alike(random):
    name = random.choice(list(LOOK_ALIKES))
    return _plant(random, name.split(), random.choice(LOOK_ALIKES[name]), ASSIGNMENTS)


def _plant(random, words, value, forms):
    name = random.choice(list(SPELLINGS.values()))(words)
    text = random.choice(forms).format(name=name, value=value)
    return Plant(name, value, random.choice(list(WRAPPINGS.values()))(text, value))


def zipped(name, content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return packed.getvalue()


def tarred(name, content, mode="w:gz"):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=mode) as archive:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def unpacked(content):
    """With all that an archive holds, to any depth."""
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return content + b"".join(unpacked(archive.read(name)) for name in archive.namelist())
    return content + unpacked(gzip.decompress(content)) if content.startswith(b"\x1f\x8b") else content


# For each kind of file, its name and content.
IN_A_FOLDER = {
    "yaml": lambda one: ("hparams.yaml", yaml.dump({"lr": 0.1, "logger": {one.name: one.value}})),
    "json": lambda one: ("args.json", {"lr": 0.1, "env": [{"name": one.name, "value": one.value}]}),
    "toml": lambda one: ("settings.toml", f'lr = 0.1\n"{one.name}" = "{one.value}"\n'),
    "argv": lambda one: ("args.json", {"lr": 0.1, "argv": ["train.py", f"--{one.name}", one.value]}),
    "text in a param": lambda one: ("args.json", {"lr": 0.1, "setup": one.text}),
    "err": lambda one: ("job.err", f"{one.text}\n"),
    "utf-16 log": lambda one: ("setup.log", f"{one.text}\n".encode("utf-16")),
    "readme": lambda one: ("README.md", f"# Notes\n\n{one.text}\n"),
    "csv": lambda one: ("predictions.csv", f"who,{one.name},said\nme,{one.value},hello\n"),
}
AMONG_ARTIFACTS = {
    "script": lambda one: ("code/train.py", f"{one.text}\n"),
    "notebook": lambda one: ("nb.ipynb", {"cells": [{"source": [f"{one.text}\n"]}]}),
    "log": lambda one: ("logs/train.log", f"{one.text}\n"),
    "settings": lambda one: ("config.yaml", yaml.dump({"lr": 0.1, one.name: one.value})),
    "pickle": lambda one: ("args.pkl", pickle.dumps({"weights": bytes(range(256)), one.name: one.value}, 2)),
    "zip": lambda one: ("code.zip", zipped("src/train.py", one.text)),
    "zip in tar": lambda one: ("all.tar.gz", tarred("code.zip", zipped("run.sh", one.text))),
    "gz": lambda one: ("out.txt.gz", gzip.compress(one.text.encode())),
}
KINDS = [
    *(("folder", kind) for kind in (*IN_A_FOLDER, "console", "logged text")),
    *((store, kind) for store in ("mlflow", "wandb") for kind in (*AMONG_ARTIFACTS, "param", "launch")),
]


def plant(top, kind, one, seed=0):
    """The value is named once, in that kind of input. It stands bare in a param, the error, a log and some paths."""
    (where, kind), bare = kind, one.value
    in_a_name = bare if bare.replace("-", "").replace("_", "").isalnum() else "x"
    losses = stores.curve(12, 1 + seed / 7)
    if where == "folder":
        folder = top / f"job_{in_a_name}"
        rows = "".join(f"step {step} loss={loss}\n" for step, loss in enumerate(losses))
        error = f'Traceback (most recent call last):\n  File "a.py", line 1\nValueError: refused {bare} twice\n'
        write(folder / "job.out", f"{one.text}\n" * (kind == "console") + rows + error)
        write(folder / "config.yaml", yaml.dump({"lr": 0.1, "batch_size": 8, "note": f"was {bare} once"}))
        write(folder / f"tank_{in_a_name}.csv", "step,level\n1,4\n2,7\n5,9\n")
        with open(write_events(folder, [scalar("loss", *point) for point in enumerate(losses)]), "ab") as events:
            events.write(media.text("said", 1, START, f"first\nthen {bare} again"))
            events.write(media.text("setup", 1, START, f"first\n{one.text}") * (kind == "logged text"))
        if kind in IN_A_FOLDER:
            name, content = IN_A_FOLDER[kind](one)
            write(folder / name, content)
    else:
        params = {"note": f"was {bare} once"} | ({one.name: one.value} if kind == "param" else {})
        if where == "mlflow":
            tags = {"command": one.text} if kind == "launch" else {}
            folder = stores.mlflow_run(top / "mlruns", seed + 1, {"loss": losses}, params, tags) / "artifacts"
        else:
            records = [stores.opening(f"run{seed:05}", config=params), *stores.rows(losses)]
            records += [stores.printed(f"{one.text}\n" * (kind == "launch") + f"sent {bare} twice\n"), stores.ending()]
            folder = stores.wandb_run(top, records, f"run{seed:05}") / "files"
        write(folder / "train.log", f"sent {bare} twice\n")
        write(folder / f"plot_{in_a_name}.png", media.png(1))
        if kind in AMONG_ARTIFACTS:
            name, content = AMONG_ARTIFACTS[kind](one)
            write(folder / name, content)
    age(top)
    return folder
