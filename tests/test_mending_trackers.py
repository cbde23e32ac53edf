"""What only a real tracker shows of a mend. The contract suite has the rest."""

import math

import pytest
import requests
import sqlalchemy as sql
from mlflow import MlflowClient

import bridge
from bridge.sinks.mlflow.artifacts import write_into
from bridge.testing.training import Training
from tests.helpers import mlflow_points, spawn, write

pytestmark = pytest.mark.slow


def preempted(folder, **arguments):
    training = Training(folder, max_steps=8, **arguments).train(4, live_log=True).log_media()
    return training.train(2, save=False, live_log=True)


def finish(training):
    return training.resume().train(4, live_log=True)


@pytest.mark.parametrize("store", ["database", "postgres_uri", "mariadb_uri"])
def test_a_database_is_mended_in_place_with_its_latest_values(tmp_path, request, store, unique):
    uri, first = request.getfixturevalue(store), "step,loss,odd\n1,0.9,\n2,0.5,\n3,0.4,\n4,nan,inf\n5,55.0,-inf\n"
    write(tmp_path / "log.csv", first)
    run_id = bridge.sync(tmp_path, tracking_uri=uri, experiment=unique)[0].run_id
    write(tmp_path / "log.csv", first + "3,0.41,\n4,0.3,\n")
    (result,) = bridge.sync(tmp_path, tracking_uri=uri, experiment=unique)
    assert (result.run_id, result.points_taken_back) == (run_id, 5)
    assert mlflow_points(uri, run_id, "loss") == [(1, 0.9), (2, 0.5), (3, 0.41), (4, 0.3)]
    assert MlflowClient(uri).get_run(run_id).data.metrics == {"loss": 0.3, "summary/best_loss": 0.3}
    with sql.create_engine(uri, poolclass=sql.NullPool).connect() as db:
        keys = db.execute(sql.text(f"SELECT metrics.key FROM metrics WHERE run_uuid = '{run_id}'")).scalars()
        assert [key for key in keys if key != "summary/best_loss"] == ["loss"] * 4


def test_a_file_whose_writing_is_cut_off_keeps_its_old_content(tmp_path):
    def cut_off(source, target):
        target.write_bytes(source.read_bytes()[:2])
        raise KeyboardInterrupt

    write_into(tmp_path / "run", {"taken-back.json": b"old"})
    with pytest.raises(KeyboardInterrupt):
        write_into(tmp_path / "run", {"taken-back.json": write(tmp_path / "new", "newer")}, cut_off)
    assert {file.name: file.read_bytes() for file in (tmp_path / "run").iterdir()} == {"taken-back.json": b"old"}


class TestThroughAServer:
    @pytest.fixture
    def sync(self, tmp_path, server, unique):
        return lambda **options: bridge.sync(tmp_path, tracking_uri=server, experiment=unique, **options)

    @pytest.mark.any_server
    def test_the_successor_has_times_children_files_and_data_sets(self, tmp_path, server, sync):
        training, client = preempted(tmp_path / "out", dataset_name="squad"), MlflowClient(server)
        old = client.get_run(sync()[0].run_id)
        child = client.create_run(old.info.experiment_id, tags={"mlflow.parentRunId": old.info.run_id}).info.run_id
        client.log_metric(old.info.run_id, "by_hand", math.nan, timestamp=1234567, step=3)
        client.log_text(old.info.run_id, "keep", "a/deep/note.txt")
        times = [point.timestamp for point in client.get_metric_history(old.info.run_id, "loss")]
        finish(training)
        (result,) = sync()

        new, retired = client.get_run(result.run_id), client.get_run(old.info.run_id)
        assert (retired.info.lifecycle_stage, new.info.start_time) == ("deleted", old.info.start_time)
        assert result.url in retired.data.tags["mlflow.note.content"]
        assert client.get_run(child).data.tags["mlflow.parentRunId"] == result.run_id
        (point,) = client.get_metric_history(result.run_id, "by_hand")
        assert (point.step, point.timestamp, math.isnan(point.value)) == (3, 1234567, True)
        assert (
            sorted(one.timestamp for one in client.get_metric_history(result.run_id, "loss"))[:4] == sorted(times)[:4]
        )
        assert [one.dataset.name for one in new.inputs.dataset_inputs] == [
            one.dataset.name for one in old.inputs.dataset_inputs
        ]
        listed = requests.get(f"{server}/api/2.0/mlflow/artifacts/list", {"run_id": result.run_id}).json()["files"]
        assert {"a", "images", "runbridge"} <= {one["path"] for one in listed}

        client.restore_run(old.info.run_id)
        assert [one.run_id for one in sync(force=True)] == [result.run_id]
        assert client.get_run(old.info.run_id).info.lifecycle_stage == "active"

    @pytest.mark.parametrize("what", ["registered model", "logged model"])
    def test_a_run_that_a_model_hangs_on_is_not_replaced(self, tmp_path, server, sync, unique, what):
        from mlflow.entities import LoggedModelOutput

        training, client = preempted(tmp_path / "out"), MlflowClient(server)
        run = client.get_run(sync()[0].run_id).info
        if what == "registered model":
            client.create_registered_model(unique)
            client.create_model_version(unique, f"{run.artifact_uri}/model", run.run_id)
        else:
            model = client.create_logged_model(run.experiment_id, "mine", source_run_id=run.run_id)
            client.log_outputs(run.run_id, [LoggedModelOutput(model.model_id, 0)])
        finish(training)
        quiet = spawn("sync", tmp_path, "--to", "mlflow", "--tracking-uri", server, "--experiment", unique, "--quiet")
        assert (quiet.status, "cannot take back 2 points" in quiet.err, what in quiet.err) == (0, True, True)
        assert what in bridge.verify(tmp_path, tracking_uri=server, experiment=unique)[0].differences[0]
        assert what in bridge.resend(tmp_path, tracking_uri=server, experiment=unique)[0].error

    def test_the_best_checkpoint_is_listed_once(self, tmp_path, server, sync):
        training, client = Training(tmp_path / "out", max_steps=4).train(4), MlflowClient(server)
        state = training.folder / "checkpoint-4/trainer_state.json"
        state.write_text(state.read_text().replace("{", '{"best_model_checkpoint": "output/checkpoint-4",', 1))
        old = client.get_run(sync()[0].run_id).info
        client.log_metric(old.run_id, "loss", training.losses[0][1], step=1)
        (result,) = sync(force=True)
        models = client.search_logged_models([old.experiment_id])
        assert (result.replaces, [model.source_run_id for model in models]) == (old.run_id, [result.run_id])

    def test_a_sync_with_nothing_to_mend_makes_no_more_requests_than_release_2(
        self, tmp_path, proxy, real_releases, unique
    ):
        def requests_of(command, name):
            training, counts = Training(tmp_path / name, len(name)).train(3), []
            for steps in (0, 0, 3):
                steps and training.train(steps)
                before = len(proxy.seen)
                assert command("sync", training.folder, "--to", "mlflow", "--experiment", unique + name).status == 0
                counts.append(len(proxy.seen) - before)
            return counts

        now, then = requests_of(spawn, "now"), requests_of(real_releases(2).command, "then")
        assert [mine <= theirs for mine, theirs in zip(now, then, strict=True)] == [True] * 3, (now, then)


class TestOnWandb:
    def test_the_successor_has_what_people_logged_and_the_old_run_stays(self, tmp_path, standin):
        training = preempted(tmp_path / "out")
        bridge.sync(tmp_path, "wandb")
        image = {"_type": "image-file", "path": "media/images/mine.png"}
        rows = [{"mine": image, "remark": "fine", "score": 0.5, "train/global_step": 6}, {"without_a_step": 7.5}]
        standin.edit(
            *standin.runs(),
            history=rows,
            files={image["path"]: "png"},
            tags=["best"],
            summary={"verdict": "keep", "train/epoch": 77},
        )
        finish(training)
        (result,) = bridge.sync(tmp_path, "wandb")

        (new,), (old,) = standin.runs(), [run for run in standin.every_run() if run["name"] == result.replaces]
        assert (old["tags"], old["config"]["runbridge.superseded_by"], result.url in old["notes"]) == (
            ["best", "superseded"],
            new["name"],
            True,
        )
        cells = [(key, value) for row in new["history"] for key, value in row.items()]
        assert [
            cells.count(cell) for row in rows for cell in row.items() if "step" not in cell[0][-5:] or cell[1] == 7.5
        ] == [1] * 4
        assert [
            (row["train/global_step"], row["train/loss"]) for row in new["history"] if "train/loss" in row
        ] == training.losses
        assert (new["tags"], new["files"][image["path"]], new["state"]) == (["best"], "png", "finished")
        assert (new["summary"]["verdict"], new["summary"]["train/loss"], new["summary"]["train/global_step"]) == (
            "keep",
            training.losses[-1][1],
            8,
        )
        assert (len(new["internal"]["m"]) > 1, sum("val/sample" in row for row in new["history"])) == (True, 1)
        assert bridge.verify(tmp_path, "wandb").ok

    def test_a_run_with_logged_artifacts_is_not_replaced(self, tmp_path, standin):
        training = preempted(tmp_path / "out")
        bridge.sync(tmp_path, "wandb")
        standin.edit(*standin.runs(), artifacts=["model"])
        finish(training)
        assert "logged artifacts" in bridge.sync(tmp_path, "wandb").losses[0]

    def test_a_run_goes_on_in_another_project_and_the_ledger_has_its_job_type(self, tmp_path, standin, monkeypatch):
        training = Training(tmp_path / "out").train(2)
        training.fall_silent(3600)
        bridge.sync(tmp_path, "wandb", project="first")
        training.train(1).fall_silent(3600)
        assert bridge.sync(tmp_path, "wandb")[0].experiment == "first"
        assert [(run["project"], run["jobType"]) for run in standin.every_run()] == [
            ("first", None),
            ("first", "runbridge"),
        ]

        training.move(tmp_path.parent / f"{tmp_path.name}-away")
        Training(tmp_path / "other", seed=1).train(2)
        bridge.sync(tmp_path, "wandb", project="first", stale_after="30m")
        dead = standin.runs()[0]
        assert (dead["state"], dead["config"]["runbridge.status"], len(dead["internal"]["m"]) > 1) == (
            "failed",
            "killed",
            True,
        )

    def test_a_sync_with_nothing_to_mend_makes_no_more_requests_than_release_2(self, tmp_path, standin, real_releases):
        def requests_of(command, name):
            training, counts = Training(tmp_path / name, len(name)).train(3), []
            for steps in (0, 0, 0, 3):
                steps and training.train(steps)
                before = standin.requests()
                assert command("sync", training.folder, "--to", "wandb", "--project", name).status == 0
                counts.append(
                    sum(
                        number - before.get(kind, 0)
                        for kind, number in standin.requests().items()
                        if kind != "file_stream"
                    )
                )
            return counts[2:]  # the first has written the ledger, and the second has read it

        now, then = requests_of(spawn, "now"), requests_of(real_releases(2).command, "then")
        assert [mine <= theirs for mine, theirs in zip(now, then, strict=True)] == [True] * 2, (now, then)
