"""Divides an event file where its step goes back: into trainings, resumes and epochs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bridge.formats.events.decoder import Events
from bridge.link.cut import Course, cut_off, epoch_length, resume_cut, strands, turns
from bridge.link.steps import main_curve
from bridge.link.thresholds import SHORTEST_EPOCH
from bridge.model import Attachment, Series
from bridge.model.points import Column, by_key

Stretch = dict[str, Series]


def trainings_in(events: Events) -> list[Events]:
    """The oldest first."""
    if not events.in_logged_order:
        return [events]
    main = events.in_logged_order.get(main_curve(by_key(events.scalars)).key)
    # One process writes the file, so two counters that take turns under one key are both its own.
    found = turns(main.steps, main.values) if main and strands(main.steps) is None else []
    found = [turn for turn in found if turn.course is not Course.OUT_OF_ORDER]
    is_jitter = sum(turn.course is Course.RESUME for turn in found) > max(len(main or ()) / SHORTEST_EPOCH, 2)
    if main is None or not found or is_jitter:
        return [events]
    first, *later = _stretches(events, main.times[[turn.row for turn in found]])
    # A key whose step never falls counts something else, such as epochs. It shows that the training has gone on.
    rising = {one.key for one in events.scalars if one.key not in events.in_logged_order and np.diff(one.steps).all()}
    trainings, history, offset = [replace(events, media=[])], first, 0
    for (_, course), stretch in zip(found, later, strict=True):
        goes_on = course is Course.NEW_TRAINING and not rising.isdisjoint(history.keys() & stretch.keys())
        if course is Course.NEXT_EPOCH or goes_on:
            offset = epoch_length(int(history[main.key].steps[-1]), int(stretch[main.key].steps[0]))
            trainings[-1].counted_on = main.key
        elif course is Course.NEW_TRAINING:
            trainings[-1].scalars, history, offset = list(history.values()), {}, 0
            started = min(float(series.times.min()) for series in stretch.values())
            trainings.append(replace(events, started=started, purged=[], restarts_at=None, media=[]))
        stretch = {key: one if key in rising else one.but(steps=one.steps + offset) for key, one in stretch.items()}
        trainings[-1].purged = [*trainings[-1].purged, *cut_off(history, resume_cut(history, stretch))]
        history = by_key([*history.values(), *stretch.values()])
    trainings[-1].scalars = list(history.values())
    for logged in events.media:
        trainings[_training_of(logged.attachment, trainings)].media.append(logged)
    return trainings


def _stretches(events: Events, moments: Column) -> list[Stretch]:
    """The points before the first of these moments, and those from each on."""
    stretches: list[Stretch] = [{} for _ in range(len(moments) + 1)]
    for series in events.scalars:
        logged = events.in_logged_order.get(series.key, series)
        own_turns = np.flatnonzero(logged.steps[1:] < logged.steps[:-1]) + 1
        if len(own_turns) == len(moments):  # surer than times, since a step's keys are logged one after the other
            numbers = np.searchsorted(own_turns, np.arange(len(logged)), side="right")
        else:
            numbers = np.searchsorted(np.sort(moments), logged.times, side="right")
        order = np.lexsort((logged.steps, numbers))
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            stretches[numbers[rows[0]]][series.key] = logged.take(rows)
    return stretches


def _training_of(logged: Attachment, trainings: list[Events]) -> int:
    """A picture of step 0 may come just before the first number of its training."""

    def distance(number: int) -> float:
        own = max(trainings[number].scalars, key=len)
        return abs(float(np.interp(logged.step, own.steps, own.times)) - logged.time)

    return min(range(len(trainings)), key=distance)
