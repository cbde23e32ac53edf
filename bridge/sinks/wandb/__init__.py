"""Weights & Biases as a destination. The SDK is imported only in a helper process."""

from bridge.sinks.wandb.sink import WandbSink

__all__ = ["WandbSink"]
