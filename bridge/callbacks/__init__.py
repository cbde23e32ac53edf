"""Records a live training. Import the callback for your framework, `huggingface` or `lightning`, or use `record`."""
