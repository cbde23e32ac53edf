"""Removes personal data from a recorded run, as more people may see it on the tracker that it is sent to."""

from __future__ import annotations

import re

from bridge.model.redaction import MASK, Redactor

# `git@host.org:repo` and `user:password@host.org` are no addresses, and `model@best.ckpt` is a file.
_EMAIL = re.compile(
    r"(?<![\w.+\]-])(?<!://)(?!git@)[\w.+-]{1,64}@(?:[A-Za-z0-9-]{1,63}\.){1,8}"
    r"(?!(?:pth?|ckpt|bin|safetensors|png|jpe?g|json|csv|txt|ya?ml|py|log|npy|npz|pkl|wav)\b)[a-z]{2,24}(?![\w-]|:\w)"
)
_GPU_SERIAL = re.compile(r"\b(?:GPU|MIG)-[0-9a-f]{8}(?:-[0-9a-f]{4,12})*")


def _without_personal(text: str) -> str:
    return _GPU_SERIAL.sub(MASK, _EMAIL.sub(MASK, text) if "@" in text else text)


class PersonalRedactor(Redactor):
    """Also removes e-mail addresses and GPUs' serial numbers."""

    def without_known(self, text: str) -> str:
        return _without_personal(super().without_known(text))

    def path(self, path: str) -> str:
        return _without_personal(super().path(path))
