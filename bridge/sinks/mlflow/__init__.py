"""MLflow as a destination. MLflow itself is imported only when the sink is opened."""

from bridge.sinks.mlflow.sink import MlflowSink

__all__ = ["MlflowSink"]
