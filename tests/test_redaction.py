import shutil
from pathlib import Path

import pytest

import bridge
from bridge.model.redaction import MASK, Redactor, redacted_params
from tests.helpers import SECRET, copy_fixture, spawn, write

# Put together here, so that no scanner takes them for real keys.
HUB_KEY, AWS_KEY = "hf_" + "a1" * 17, "AKIA" + "A1" * 8


@pytest.mark.parametrize(
    "key",
    [
        *("hub_token", "token", "push_to_hub_token", "HF_TOKEN", "use_auth_token", "api_key", "wandb.apiKey"),
        *(
            "WANDB_API_KEY",
            "db.password",
            "db_pass",
            "aws_secret_access_key",
            "credentials.user",
            "headers.Authorization",
        ),
    ],
)
def test_secret_by_name(key):
    assert redacted_params({key: "hunter2"}) == {key: MASK}


@pytest.mark.parametrize("key", ["secrets.token.prod", "hub_token.value"])
def test_a_token_that_is_not_the_keys_last_part(key):
    params = {key: "hunter2-hunter2", "cls_token.value": "first", "token.kind": "word"}
    assert redacted_params(params) == params | {key: MASK}
    assert Redactor(params, as_released=True).params(params) == params  # run ids derive from that


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("eos_token", "</s>"), ("pad_token", "pad"), ("max_tokens", 512), ("tokenizer", "gpt2"), ("hub_token", None)),
        *(
            ("use_auth_token", True),
            ("eos_token_id", 1),
            ("text_key", "text"),
            ("think_token", "<think>"),
            ("forward_pass", "fused"),
        ),
        *(("tokenizer_kwargs", "{'pad_token': 'x'}"), ("url", "https://example.org:8080/a@b"), ("task", "task-12345")),
        *(("credentials_file", "/etc/key.json"), ("api_key_path", "/etc/key"), ("revision", "a" * 40)),
    ],
)
def test_not_a_secret(key, value):
    assert redacted_params({key: value}) == {key: value}


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (f"use {HUB_KEY} here", f"use {MASK} here"),
        (AWS_KEY, MASK),
        ("sk-proj-" + "aB3dE" * 8, MASK),
        ("/runs/sk-learn-baseline-experiment-01", "/runs/sk-learn-baseline-experiment-01"),
        ("sk-proj-abcd-efgh-ijkl-mnop-qrst", MASK),
        ("/runs/sk-proj-" + "aB3dE" * 8, f"/runs/{MASK}"),
        ("git+https://hunter2:@host/x", f"git+https://{MASK}:@host/x"),
        ("no AWS credentials: unable to locate any", "no AWS credentials: unable to locate any"),
        ("git+https://hunter2@host/x", f"git+https://{MASK}@host/x"),
        (f"https://{'a1' * 20}:x-oauth-basic@host/x", f"https://{MASK}:{MASK}@host/x"),
        ("ssh://git@host/x", "ssh://git@host/x"),
        ("NoCredentialsError: Unable to locate credentials", "NoCredentialsError: Unable to locate credentials"),
        ("password: Hunter was used here", f"password: {MASK} was used here"),
        ("postgresql://me:p@ss@db/x", f"postgresql://me:{MASK}@db/x"),
        ("train.py --hub_token hunter2 --lr 1", f"train.py --hub_token {MASK} --lr 1"),
        ("train.py --api-key=hunter2", f"train.py --api-key={MASK}"),
        ("WANDB_API_KEY=hunter2 python x", f"WANDB_API_KEY={MASK} python x"),
        ("Args(hub_token='hunter2', lr=1)", f"Args(hub_token={MASK}, lr=1)"),
        ('{"password": "hunter 2"}', f'{{"password": {MASK}}}'),
        ("https://x/y?a=1&token=hunter2&b=2", f"https://x/y?a=1&token={MASK}&b=2"),
        ("curl -H 'Authorization: Basic aHVudGVyMjpodW50ZXIy'", f"curl -H 'Authorization: {MASK} {MASK}'"),
        (["--hub_token", "hunter2", "--lr", "1"], ["--hub_token", MASK, "--lr", "1"]),
    ],
)
def test_secret_by_shape(value, shown):
    assert redacted_params({"note": value}) == {"note": shown}


def test_a_named_secret_is_removed_wherever_else_it_stands():
    params = {"env.0.name": "HF_TOKEN", "env.0.value": SECRET, "command": f"login {SECRET}"}
    assert redacted_params(params) == {"env.0.name": "HF_TOKEN", "env.0.value": MASK, "command": f"login {MASK}"}


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/runs/lr=0.1,+wandb.api_key=0a1b2c,seed=1/logs", f"/runs/lr=0.1,+wandb.api_key={MASK},seed=1/logs"),
        ("/runs/password=short/0", f"/runs/password={MASK}/0"),
        ("/runs/known/secret-1/0", f"/runs/{MASK}/{MASK}-1/0"),
        ("/runs/max_tokens=5,use_auth_token=True/loss_per_token:mean", None),
    ],
)
def test_a_path_loses_its_secrets_and_keeps_its_folders(path, shown):
    assert Redactor({"password": "known/secret"}).path(path) == (shown or path)


@pytest.mark.parametrize("name", ["run", f"lr=0.1,hub_token={SECRET}/run"], ids=["plain", "hydra"])
def test_the_fixtures_secret_reaches_no_output_tracker_or_cache(tmp_path, standin, name):
    folder = copy_fixture("hf-finished", tmp_path / name)
    write(folder / "args.json", {"command": f"python train.py --hub_token {SECRET}", "long": f"{SECRET} " * 1000})
    home = Path.cwd()
    ran = [spawn("inspect", folder, "--json")]
    ran += [
        spawn(name, folder, "--to", "mlflow", "--to", "wandb", "--tag", f"api_key={SECRET}")
        for name in ("sync", "verify")
    ]
    assert [one.status for one in ran] == [0, 0, 0]
    stored = [path for path in home.rglob("*") if path.is_file()]
    assert {"mlflow.db", "params.json", "cache-1.sqlite"} <= {path.name for path in stored}
    assert not any(SECRET.encode() in path.read_bytes() for path in stored)
    assert SECRET not in f"{ran} {standin.runs()}"


@pytest.mark.parametrize("parent", [f"job-{SECRET}", f"lr=0.1,hub_token={SECRET}"], ids=["bare", "hydra"])
def test_a_secret_in_the_runs_path_is_not_sent_and_a_copy_is_told_from_a_move(tmp_path, tracker, parent):
    first = copy_fixture("hf-finished", tmp_path / parent / "first")
    created = tracker.one(first)
    moved = first.rename(first.with_name("moved"))
    assert tracker.one(moved).run_id == created.run_id
    copy = shutil.copytree(moved, moved.with_name("copy"))
    assert tracker.actions(copy) == ["created"]
    assert SECRET not in f"{created} {tracker.runs()} {bridge.read(tmp_path)}"
