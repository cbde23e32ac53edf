"""How much of each check runs. Every kind runs for each commit; RUNBRIDGE_LONG=1 runs the long form of each."""

import os
import random

import pytest

IS_LONG = bool(os.environ.get("RUNBRIDGE_LONG"))


def effort(usual, long):
    return long if IS_LONG else usual


FUZZ_ROUNDS = int(os.environ.get("RUNBRIDGE_FUZZ_ROUNDS", effort(20, 150)))


def some(cases, most):
    """A seeded choice, in order. In the long form, all."""
    cases = list(cases)
    chosen = (
        range(len(cases)) if IS_LONG else random.Random(len(cases)).sample(range(len(cases)), min(most, len(cases)))
    )
    return [cases[at] for at in sorted(chosen)]


def long_but(usual, cases):
    """For `parametrize`: only the `usual` cases run for each commit."""
    assert all(case in cases for case in usual)
    return [pytest.param(case, marks=() if case in usual else pytest.mark.long) for case in cases]
