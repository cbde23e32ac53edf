import shutil
from pathlib import Path

import pytest

import bridge
from bridge.model.redaction import MASK, Secrets, redacted_params
from tests import consoles
from tests.helpers import SECRET, age, copy_fixture, read_one, spawn, write

# Put together here, so that no scanner takes them for real keys.
HUB_KEY, AWS_KEY = "hf_" + "a1" * 17, "AKIA" + "A1" * 8
KEY = "3f9a1c7e5b2d4086a9e1c3b5d7f90246813579bd"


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
        *(("token", "char"), ("initializer_token", "toy"), ("instance_token", "sks"), ("pwd", "/home/me/project")),
        *(("key", "encoder.layer.0.weight"), ("cache_key", "0a1b" * 8), ("api_key", "${oc.env:API_KEY}")),
        *(("code", "next_token = logits.argmax(-1)"), ("code", "login(token=args.hub_token, api_key=api_key)")),
        ("code", 'password = getpass("Password: ") or os.environ["DB_PASSWORD"]'),
        ("code", "Tag(key=mlflow_tags.MLFLOW_MODEL_VERSIONS)"),
        ("note", "Missing key(s) in state_dict: 'fc.weight'; the token is unknown"),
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
        ("password: Hunter was used here", f"password: {MASK}"),
        ("postgresql://me:p@ss@db/x", f"postgresql://me:{MASK}@db/x"),
        ("train.py --hub_token hunter2 --lr 1", f"train.py --hub_token {MASK} --lr 1"),
        ("train.py --api-key=hunter2", f"train.py --api-key={MASK}"),
        ("WANDB_API_KEY=hunter2 python x", f"WANDB_API_KEY={MASK} python x"),
        ("Args(hub_token='hunter2', lr=1)", f"Args(hub_token='{MASK}', lr=1)"),
        ('{"password": "hunter 2"}', f'{{"password": "{MASK}"}}'),
        ("https://x/y?a=1&token=hunter2&b=2", f"https://x/y?a=1&token={MASK}&b=2"),
        ("curl -H 'Authorization: Basic aHVudGVyMjpodW50ZXIy'", f"curl -H 'Authorization: Basic {MASK}'"),
        ("- api_keys:\n  - hunter2\n- other", f"- api_keys:\n  - {MASK}\n- other"),
        ("password=p@ss,w0rd! lr=3", f"password={MASK} lr=3"),
        ("docker login -u me -p hunter2 host", f"docker login -u me -p {MASK} host"),
        (f"wandb login --relogin {KEY}", f"wandb login --relogin {MASK}"),
        (["wandb", "login", KEY], ["wandb", "login", MASK]),
        (f"secrets:\n  openai: {KEY}\nlr: 3", f"secrets:\n  openai: {MASK}\nlr: 3"),
        (f"bad header 'x\\n{HUB_KEY}'", f"bad header 'x\\n{MASK}'"),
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
    assert Secrets(["known/secret"]).path(path) == (shown or path)


@pytest.mark.parametrize(
    "name", [pytest.param("run", marks=pytest.mark.long), f"lr=0.1,hub_token={SECRET}/run"], ids=["plain", "hydra"]
)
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
@pytest.mark.slow
def test_a_secret_in_the_runs_path_is_not_sent_and_a_copy_is_told_from_a_move(tmp_path, tracker, parent):
    first = copy_fixture("hf-finished", tmp_path / parent / "first")
    created = tracker.one(first)
    moved = first.rename(first.with_name("moved"))
    assert tracker.one(moved).run_id == created.run_id
    copy = shutil.copytree(moved, moved.with_name("copy"))
    result = tracker.one(copy)
    assert (result.run_id, tracker.run(result.run_id).tags["runbridge.path"][-6:]) == (created.run_id, "/moved")
    assert SECRET not in f"{created} {result} {tracker.runs()} {bridge.read(tmp_path)}"


@pytest.mark.parametrize("key", ["wandb.key", "comet.key", "kaggle_key", "roboflow_key", "key", "login"])
@pytest.mark.parametrize("value", [KEY, "Zx81kQp0aLm3Nv7Ty2Wb"])
def test_a_random_value_is_a_secret_under_any_key(key, value):
    assert redacted_params({key: value, "other": "text"}) == {key: MASK, "other": "text"}


@pytest.mark.parametrize(
    ("password", "elsewhere", "shown"),
    [
        ("hunter2", "mysql -phunter2 db", f"mysql -p{MASK} db"),
        ("s3cr", "host=db pw s3cr", f"host=db pw {MASK}"),
        ("tiger", "scott/tiger and tigers", f"scott/{MASK} and tigers"),
        (1234, "pin 1234, lr 0.1234", f"pin {MASK}, lr 0.1234"),
    ],
)
def test_a_short_password_is_masked_where_it_stands_again(password, elsewhere, shown):
    assert redacted_params({"password": password, "dsn": elsewhere}) == {"password": MASK, "dsn": shown}


def test_a_password_that_is_a_plain_word_renames_no_metric(tmp_path):
    write(tmp_path / "config.yaml", "lr: 0.1\nbatch_size: 8\npassword: training\n")
    write(tmp_path / "log.csv", "step,training_loss\n1,0.5\n2,0.4\n")
    assert list(read_one(tmp_path).metrics) == ["training_loss"]


BODY = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7dummydummy00", "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEdummy"]


@pytest.mark.parametrize("kind", ["RSA PRIVATE KEY", "OPENSSH PRIVATE KEY", "PGP PRIVATE KEY BLOCK"])
@pytest.mark.parametrize("prefix", ["", "[rank0]: 2026-01-01 12:00:00 - INFO - ", "# "])
@pytest.mark.parametrize("is_whole", [True, False])
def test_a_private_key_goes_whole_whatever_stands_before_its_lines(kind, prefix, is_whole):
    lines = [f"-----BEGIN {kind}-----", "Version: x-1", "", *BODY, *[f"-----END {kind}-----"] * is_whole]
    text = "".join(f"{prefix}{line}\n" for line in lines)
    assert Secrets().text(f"before\n{text}after") == f"before\n{prefix}{MASK}\nafter"


@pytest.mark.parametrize(
    ("before", "beside", "error"),
    [
        (f"+ export WANDB_API_KEY={KEY}", {}, f"ValueError: bad key {KEY}"),
        ("", {"slurm-1.err": f"WANDB_API_KEY={KEY}\n"}, f"ValueError: refused {KEY}"),
        ("", {".env": f"OPENAI={KEY}\n"}, f"ValueError: refused {KEY}"),
        ("", {}, f"subprocess.CalledProcessError: Command '['up.py', '--api_key', '{KEY}']' failed"),
    ],
    ids=["export", "err", "env", "argv"],
)
def test_the_exit_message_has_no_secret_of_the_job(tmp_path, before, beside, error):
    rows = [f"step {step} loss={1 / step}" for step in range(1, 11)]
    write(tmp_path / "slurm-1.out", "\n".join([*rows[:5], before, *rows[5:], *consoles.traceback(error), ""]))
    for name, content in beside.items():
        write(tmp_path / name, content)
    assert read_one(tmp_path).tags["exit.message"] == error.replace(KEY, MASK)


@pytest.mark.parametrize("secret", [KEY, "Zq392x"])
def test_a_secret_in_a_folders_name_is_not_printed_or_cached_even_by_a_sync_that_reads_nothing(tracker, secret):
    write(tracker.folder / f"job_{secret}/log.csv", "step,loss\n1,0.9\n2,0.5\n3,0.4\n")
    write(tracker.folder / f"job_{secret}/config.yaml", f"lr: 0.1\nbatch_size: 8\npassword: {secret}\n")
    write(tracker.folder / f"job_{secret}/tank.csv", "step,level\n1,4\n2,7\n5,9\n")
    age(tracker.folder)
    for action in ("created", "unchanged"):
        report = tracker.sync()
        assert [one.path for one in report.ignored] == [f"{tracker.folder}/job_{MASK}/tank.csv"]
        assert report[0].action == action
    assert secret.encode() not in Path("cache/cache-1.sqlite").read_bytes()


def test_a_secret_that_an_earlier_sync_sent_is_named_and_not_repeated(tracker):
    write(tracker.folder / "log.csv", "step,loss\n1,0.9\n2,0.5\n3,0.4\n")
    write(tracker.folder / "config.yaml", f"lr: 0.1\nbatch_size: 8\nnote: {KEY}\n")
    first = tracker.one()
    write(tracker.folder / ".env", f"OPENAI={KEY}\n")
    assert KEY not in repr(tracker.verify().runs)
    again = tracker.one(force=True)
    assert again.run_id == first.run_id
    assert again.warnings == [
        "an earlier sync sent the secret in the param note; revoke it, as the tracker may keep it"
    ]


@pytest.mark.parametrize("text", [f"['{KEY}']", f'{{"openai": "{KEY}"}}'])
def test_a_list_or_section_of_secrets_that_is_stored_as_text(text):
    assert redacted_params({"secrets": text, "note": f"was {KEY}"}) == {"secrets": MASK, "note": f"was {MASK}"}
