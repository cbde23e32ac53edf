"""What the user has asked of a training's sync: by a recorder's own options, and by the options file."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path

from bridge.commands import config
from bridge.commands.options import Options
from bridge.errors import UsageError
from bridge.formats.record import TrainingRecord
from bridge.sinks.base import DEFAULT_COLLECTION

_log = logging.getLogger("runbridge")
_COLLECTION_OPTIONS = {"mlflow": ("experiment", "MLFLOW_EXPERIMENT_NAME"), "wandb": ("project", "WANDB_PROJECT")}


class Wishes:
    def __init__(self, given: Options) -> None:
        self.given = given
        self._config_file = config.file_for(given)[0]  # a training may change its directory before it begins

    def configured(self, folder: Path) -> Options:
        """The given options, completed by those of the options file.

        Where that cannot be obeyed, the training is only recorded: the file may exclude what a sync would send.
        """
        path, options = self._config_file, self.given.model_copy(update={"config": self._config_file})
        try:
            if path and not self.given.config and folder in path.parents:
                raise UsageError(f"{path} lies within the training's folder, so it is obeyed only if named as `config`")
            if path:
                options = config.from_file(path, self.given, is_a_terminal=False).at(folder.as_posix())
        except UsageError as error:
            _log.warning("runbridge: %s. The training is recorded, and not synced", error)
            return self.given.updated({"to": ()})
        return options if options.to or "to" in self.given.model_fields_set else options.updated({"to": ("mlflow",)})

    def add_to(self, record: TrainingRecord, configured: Options) -> None:
        """Leaves out the tags and the chosen destination. The caller adds those last, so that they win."""
        record.params |= self.given.params
        record.name, record.group = self.given.name or record.name, self.given.group
        record.drop, record.rename = list(configured.drop), dict(configured.rename)
        # Even a default is recorded, so that a cron job with other variables finds the same run.
        record.destination |= {
            option: value
            for tracker, (option, variable) in _COLLECTION_OPTIONS.items()
            if (value := os.environ.get(variable) or (tracker in configured.to and DEFAULT_COLLECTION))
        }


def chosen_destination(options: Options) -> dict[str, str]:
    """A name such as `{1}` is left to each sync, which fills it in."""
    chosen = {option: getattr(options, option) for option, _ in _COLLECTION_OPTIONS.values()}
    return {option: value for option, value in chosen.items() if value and not re.search(r"\{\d+\}", value)}
