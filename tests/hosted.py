"""Rules for the proxy that model hosted MLflow: its documented limits, and its refusals as users report them."""

import json
from collections import defaultdict

from tests.proxy import RateLimit

AZURE_PATH = "/mlflow/v1.0/subscriptions/0/resourceGroups/g/providers/Microsoft.MachineLearningServices/workspaces/w"


class _Hosted:
    def __init__(self, proxy):
        self.proxy, self.refusals = proxy, []

    def __call__(self, request):
        pairs = {}
        if request.endpoint in ("runs/create", "runs/log-batch"):
            held = self._held(request.body.get("run_id"))
            for kind in ("params", "tags"):
                pairs[kind] = held[kind] | {one["key"]: one["value"] for one in request.body.get(kind, ())}
        if reply := self.refusal(request, pairs.get("params", {}), pairs.get("tags", {})):
            self.refusals.append(reply)
            status, code, message = reply
            return status, {}, json.dumps({"error_code": code, "message": message}).encode()
        return None

    def _held(self, run_id):
        held = defaultdict(dict)
        if run_id:
            for kind, pairs in self.proxy.get("runs/get", run_id=run_id)["run"]["data"].items():
                held[kind] = {one["key"]: one.get("value", "") for one in pairs}
        return held


class Azure(_Hosted):
    """The page "Service limits in Azure Machine Learning"; Azure/azure-sdk-for-python#35685; mlflow/mlflow#11462."""

    def refusal(self, request, params, tags):
        for field, limit, size in (
            ("Parameters", 200, len(params)),
            ("Tags", 50, len(tags)),
            ("Tags.Key", 100, max(map(len, tags), default=0)),
            ("Tags.Value", 1000, max(map(len, tags.values()), default=0)),
            ("MetricV2Dto.Value/Count", 250, len(request.body.get("metrics", ()))),
        ):
            if size > limit:
                return (
                    400,
                    "INVALID_PARAMETER_VALUE",
                    f"A field of the entity is over the size limit. FieldName={field}, Limit={limit}, Size={size}. "
                    "See https://aka.ms/azure-machine-learning-limits for service limits documentation.",
                )
        return None


class Databricks(_Hosted):
    """The page "Resource limits"; mlflow/mlflow#8269. The words of a quota's refusal are made up."""

    def __init__(self, proxy, artifacts=None):
        super().__init__(proxy)
        self.searches, self.artifacts, self.user = RateLimit(7, seconds=1), artifacts, None

    def __call__(self, request):
        if request.endpoint == "preview/scim/v2/Me" and self.user:
            return 200, {}, json.dumps({"userName": self.user}).encode()
        return super().__call__(request)

    def refusal(self, request, params, tags):
        if request.endpoint == "experiments/create":
            if not (name := request.body["name"]).startswith("/"):
                why = "An experiment name must be an absolute path within the Databricks workspace"
                return 400, "INVALID_PARAMETER_VALUE", f"Got an invalid experiment name '{name}'. {why}"
            if self.artifacts:  # stands for DBFS
                request.body["artifact_location"] = str(self.artifacts)
        if request.endpoint == "runs/search" and self.searches.wait():
            return 429, "REQUEST_LIMIT_EXCEEDED", "Too many requests"
        for kind, pairs in (("params", params), ("tags", tags)):
            if len(pairs) > 1600:
                return 400, "INVALID_PARAMETER_VALUE", f"A run may have at most 1,600 {kind}"
        return None
