#!/usr/bin/env bash
# Writes the locked requirements of each test environment. Needs uv. With --upgrade, it moves them to the newest releases.
set -euo pipefail
cd "$(dirname "$0")/.."

# Its arguments: the file's name, requirements beyond the project's, and options.
lock() {
    tr ' ' '\n' <<<"$2" | uv pip compile --quiet --no-header --no-annotate --universal --python-version 3.10 \
        --no-emit-package runbridge --output-file "requirements/$1.txt" "${upgrade[@]}" "${@:3}" -
}
upgrade=("$@")
old_mlflow="sqlalchemy<2.1 setuptools<80"
runner="hypothesis>=6.100 pytest>=8 pytest-timeout>=2.3 pytest-xdist>=3.5 responses>=0.25"

lock tox "tox tox-uv"
lock tests "ruff mypy import-linter>=2.18;python_version>='3.11' types-PyYAML editables" pyproject.toml --extra test
lock training "torch==2.13.0 transformers accelerate lightning optuna tensorboard jax orbax-checkpoint \
    hatchling editables $runner" pyproject.toml
lock oldest "mlflow==2.9.2 mlflow-skinny==2.9.2 wandb==0.28.0 fsspec>=2024.6 setuptools>=69,<80 \
    tensorboard>=2.17 tensorstore>=0.1.60 $runner" pyproject.toml --resolution lowest-direct
lock beside "mlflow==2.16.2 wandb==0.17.9 protobuf<5 setuptools<80" pyproject.toml
lock server2.9 "mlflow==2.9.2 $old_mlflow"
lock server2.22 "mlflow==2.22.5 $old_mlflow"
