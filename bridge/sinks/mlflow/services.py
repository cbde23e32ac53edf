"""What each kind of MLflow service can take.

The figures are those of Microsoft's "Service limits in Azure Machine Learning" and Databricks' "Resource limits".
Azure's 200 params come from a report in the issue tracker of Azure/azure-sdk-for-python.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from bridge.sinks.base import Limits

_MLFLOWS_OWN = Limits(
    param_chars=6000,
    tag_chars=5000,
    typed_values=False,
    params_can_change=False,
    sorts_by_summary=True,
    knows_failed=True,
    attachments=frozenset({"image", "table", "file"}),
    groups="parent",
    replaces_runs=True,
)


@dataclass(frozen=True)
class Service:
    name: str = "MLflow"
    limits: Limits = _MLFLOWS_OWN
    batch_points: int = 1000
    batch_pairs: int = 100
    """Of params, and of tags."""
    batch_bytes: int = 400_000
    """Of params and tags together."""
    colons_in_keys: bool = True
    experiment_folder: str = ""
    """Where experiments are paths: the folder for one whose name has no leading `/`."""
    seconds_between_searches: float = 0

    def with_limits(self, **limits: int | bool | str | None) -> Service:
        return replace(self, limits=replace(self.limits, **limits))  # type: ignore[arg-type]

    def experiment_name(self, name: str) -> str:
        return name if name.startswith("/") else self.experiment_folder + name


AZURE = Service("Azure ML", batch_points=250).with_limits(tag_chars=1000, most_tags=50, most_params=200, key_chars=100)
DATABRICKS = Service("Databricks", experiment_folder="/Shared/", seconds_between_searches=1 / 7).with_limits(
    most_params=1600, most_tags=1600
)

_BY_URI = {
    r"azureml://|.*/providers/Microsoft\.MachineLearningServices/": AZURE,
    r"databricks(:|$)|https://[^/]*\.(databricks\.com|azuredatabricks\.net|databricks\.azure\.cn)(/|$)": DATABRICKS,
    r"(mysql|mssql)[+:]": Service().with_limits(ignores_case=True),
}


def service_at(uri: str) -> Service:
    return next((service for pattern, service in _BY_URI.items() if re.match(pattern, uri, re.IGNORECASE)), Service())
