"""The rules of `link/`, on pieces that no file holds. `tests/mutations.py` checks that each condition is needed."""

import math

import numpy as np
import pytest

from bridge import Exit, Facts, Precision, Series
from bridge.link import link, relate, steps
from bridge.link.candidates import Candidates
from bridge.link.compare import Comparison
from bridge.link.cut import Course, follows, is_next_epoch, resume_cut, strands, turns, unwrapped
from bridge.link.relate import Beside, Copy, Nearness, Rank, Resume, Rival, Unknown
from bridge.link.training import Training
from bridge.model.job import Job
from bridge.model.piece import Piece, Trust

STREAM, NUMBERED, ROOT, NEIGHBOURS = Nearness
PRINTED, RECORDED = Trust.PRINTED, Trust.RECORDED
T = 1.7e9


def loss(step, seed=0):
    return 2 * math.exp(-step / 97) + math.sin(step * 7 + seed * 3) / 130


def curve(first, last, seed=0, key="loss", every=1, start=None, pace=1, offset=0, digits=12, **more):
    """`start` is the wall time of its first point."""
    logged = range(first, last + 1, every)
    times = None if start is None else [T + start + pace * number for number in range(len(logged))]
    return Series.of(key, logged, [round(loss(step, seed) + offset, digits) for step in logged], times, **more)


def piece(*series, path="a/x", number=0, written=0.0, trust=Trust.LOGGED, format="log", **facts):
    return Piece(Facts(format=format, series=list(series), **facts), path, number, written, trust)


def one(*series, **more):
    return Training.of(piece(*series, **more))


def other(*series, path="b/y", **more):
    return one(*series, path=path, **more)


def known(**more):
    return {"trust": PRINTED, "job": Job(is_of_a_framework=True), **more}


A, B = {"stream": "a"}, {"stream": "b"}
LR, OTHER_LR = {"params": {"lr": 1}}, {"params": {"lr": 2}}
FIRST, NEXT = curve(1, 100), curve(101, 200)
TIMED = curve(1, 100, start=0)
TWO = curve(1, 20, key="train_loss"), curve(1, 20, 1, "val_loss")
TWO_OTHERS = curve(1, 20, 2, "Train Loss", offset=1), curve(1, 20, 3, "Val Loss", offset=1)
VAL = curve(10, 100, 1, "val_loss", every=10)
EPOCH = Series.of("epoch", [1, 2], [0, 1])

# For each rule: two records, how near they are, and the rule's answer. None is no answer.
CASES = {
    relate.are_different_trials: [
        (one(trial="1"), other(trial="2"), STREAM, Rival),
        (one(trial="1"), other(), STREAM, None),
    ],
    relate.are_told_apart_by_their_file: [
        (one(number=-1), one(), STREAM, Rival),
        (one(number=-1), other(), STREAM, None),
        (one(number=-1, trust=PRINTED), one(trust=PRINTED), STREAM, None),
    ],
    relate.ran_at_the_same_time: [
        (one(TIMED), other(curve(1, 100, 1, start=2)), STREAM, Rank),
        (one(TIMED), other(curve(1, 100, 1, start=2)), ROOT, None),
        (one(TIMED, trust=PRINTED), other(TIMED, trust=PRINTED), STREAM, None),
        (one(TIMED, **LR), other(TIMED, **OTHER_LR), STREAM, None),
        (one(TIMED), other(curve(1, 100, 1, start=7)), STREAM, Rival),
        (one(TIMED), other(curve(1, 50, 1, start=0, pace=3)), STREAM, Rival),
        (one(curve(1, 100, start=0, pace=60)), other(curve(1, 100, 1, start=20, pace=60)), STREAM, Rank),
        (one(TIMED), other(curve(1, 100, start=7)), STREAM, Rank),
        (one(TIMED), other(curve(1, 100, 1, "speed", start=7)), STREAM, Rank),
        (one(TIMED, path="a/rank0"), other(curve(1, 100, 1, start=7), path="a/rank1"), STREAM, Rank),
        (one(curve(1, 99, key="epoch", start=0)), other(curve(1, 99, 1, "epoch", start=7)), STREAM, Rank),
        (
            one(curve(1, 99, every=2, start=0), TWO[0]),
            other(curve(2, 99, every=2, start=7), TWO[1].but(key="train_loss")),
            STREAM,
            Rank,
        ),
        (one(TIMED), other(curve(90, 200, 1, start=95)), STREAM, None),
        (one(TIMED), other(TIMED, started=T + 200), STREAM, None),
        (one(FIRST, path="a/rank0"), other(FIRST, path="a/rank1"), STREAM, Rank),
        (one(TIMED, path="a/rank0"), other(FIRST, path="a/rank1"), STREAM, Rank),
        (one(FIRST, path="a/rank0"), other(TIMED, path="a/rank1"), STREAM, Rank),
        (one(path="a/rank0"), other(FIRST, path="a/rank1"), STREAM, None),
        (one(FIRST, path="a/rank0"), other(path="a/rank1"), STREAM, None),
        (one(FIRST), other(FIRST), STREAM, None),
        (one(FIRST, path="rank0/x", session="s"), other(FIRST, path="rank1/x", session="s"), STREAM, Rank),
        (one(FIRST, path="rank8/x"), other(FIRST, path="rank16/x"), STREAM, None),
    ],
    relate.are_streams_of_one_session: [
        (one(session="s", **A), other(session="s", **B), ROOT, Beside),
        (one(session="s", **A), other(session="t", **B), ROOT, None),
        (one(session="s", **A), other(session="s", **A), STREAM, None),
    ],
    relate.one_logged_nothing: [
        (one(FIRST), other(NEXT), STREAM, None),
        (one(FIRST), other(), STREAM, Resume),
        (one(), other(FIRST), STREAM, Resume),
        (one(FIRST, **A, **LR), other(**B, **LR), ROOT, Resume),
        (one(FIRST, **A, **LR), other(**B, **OTHER_LR), ROOT, Unknown),
        (one(FIRST, **A), other(**B), ROOT, Unknown),
        (one(FIRST, **LR), other(**LR), ROOT, Unknown),
    ],
    relate.is_the_same_process_twice: [
        (one(FIRST), other(curve(1, 50)), ROOT, Copy),
        (one(TIMED), other(TIMED), ROOT, Copy),
        (one(TIMED), other(FIRST), ROOT, Copy),
        (one(FIRST), other(TIMED), ROOT, Copy),
        (one(TIMED), other(curve(1, 100, start=500)), ROOT, None),
        (one(FIRST), one(FIRST), STREAM, None),
        (one(FIRST), other(curve(1, 100, 1)), ROOT, None),
        (one(FIRST), other(curve(50, 100)), ROOT, None),
        (one(FIRST, **LR), other(FIRST, **OTHER_LR), ROOT, None),
        (one(FIRST), other(EPOCH), ROOT, None),
        (one(FIRST, job=Job(id="1")), other(FIRST, job=Job(id="2")), ROOT, None),
    ],
    relate.begins_again: [
        (one(FIRST), other(curve(1, 50, 1)), STREAM, Rival),
        (one(FIRST), other(curve(1, 50, 1)), NUMBERED, Rival),
        (one(FIRST), other(curve(1, 50, 1)), ROOT, None),
        (one(FIRST, **A), other(curve(1, 50, 1), **B), ROOT, Rival),
        (one(FIRST), other(NEXT), STREAM, None),
        (one(FIRST), other(FIRST), STREAM, Resume),
        (one(FIRST, finished=True), other(FIRST), STREAM, Rival),
        (one(FIRST, **LR), other(FIRST, **OTHER_LR), STREAM, Rival),
        (one(FIRST, job=Job(id="1")), other(FIRST, job=Job(id="2")), STREAM, Rival),
        (one(FIRST, finished=False, **A, **LR), other(FIRST, **B, **LR), ROOT, Resume),
        (one(FIRST, **A, **LR), other(FIRST, **B, **LR), ROOT, Rival),
        (one(FIRST, finished=False, **A), other(FIRST, **B), ROOT, Rival),
    ],
    relate.follows_in_its_stream: [
        (one(FIRST), other(curve(500, 600)), STREAM, Resume),
        (one(FIRST), other(curve(1, 5, key="test")), STREAM, Resume),
        (one(FIRST, trust=PRINTED), other(NEXT, trust=PRINTED), STREAM, Resume),
        (one(FIRST, trust=PRINTED), other(curve(1, 5, key="test"), trust=PRINTED), STREAM, None),
        (one(FIRST, **A, **LR), other(curve(500, 600), **B, **LR), ROOT, Resume),
        (one(FIRST, **A, **LR), other(curve(1, 1), curve(5, 9, key="x"), **B, **LR), ROOT, Resume),
        (one(FIRST, **A, **LR), other(curve(9, 9, key="test"), **B, **LR), ROOT, Resume),
        (one(FIRST, **A, **LR), other(curve(1, 9, key="test"), **B, **LR), ROOT, None),
        (one(FIRST, **A), other(NEXT, **B), ROOT, None),
        (one(FIRST, **LR), other(NEXT, **LR), ROOT, None),
    ],
    relate.is_shown_to_resume: [
        (one(FIRST, **A), other(NEXT, resumes_after=100, **B), ROOT, Resume),
        (one(FIRST, **A), other(curve(1, 9), resumes_after=0, **B), ROOT, Resume),
        (one(FIRST, **A), other(curve(9, 9, key="test"), resumes_after=5, **B), ROOT, Resume),
        (one(FIRST, **A), other(curve(1, 9, key="test"), resumes_after=5, **B), ROOT, None),
        (one(FIRST, **A), other(NEXT, resumes_after=150, **B), ROOT, None),
        (one(FIRST), other(NEXT, resumes_after=100), ROOT, None),
        (one(FIRST, **A), other(curve(301, 400), **B), ROOT, None),
        (one(curve(201, 300), **A), other(curve(301, 400), **B), ROOT, Resume),
        (one(curve(201, 300, 1), **A), other(curve(301, 400), **B), ROOT, None),
        (one(curve(201, 300), **A), other(curve(301, 400, 1), **B), ROOT, None),
    ],
    relate.continues_the_steps: [
        (one(FIRST), other(NEXT), NEIGHBOURS, Resume),
        (one(FIRST), other(FIRST), ROOT, None),
        (one(FIRST), other(EPOCH), ROOT, None),
        (one(TIMED), other(curve(101, 200, start=50)), ROOT, None),
        (one(FIRST, **LR), other(NEXT, **OTHER_LR), ROOT, Rival),
        (one(FIRST, params={"epochs": 1}), other(NEXT, params={"epochs": 2}), ROOT, Resume),
        (one(FIRST), other(curve(101, 200, offset=3)), NEIGHBOURS, Rival),
        (one(FIRST), other(curve(101, 200, offset=3)), ROOT, Resume),
        (one(FIRST, **LR), other(curve(101, 200, offset=3), **LR), NEIGHBOURS, Resume),
        (one(FIRST), other(curve(151, 200)), ROOT, None),
        (one(FIRST), other(curve(151, 200)), NUMBERED, Resume),
        (one(FIRST), other(curve(151, 200, every=2)), NUMBERED, None),
        (one(FIRST, job=Job(id="1")), other(curve(151, 200), job=Job(id="2")), NUMBERED, None),
        (one(FIRST, job=Job(id="1")), other(NEXT, job=Job(id="2")), NUMBERED, Resume),
        (one(FIRST), other(curve(81, 200)), NEIGHBOURS, None),
        (one(FIRST, **LR), other(curve(81, 200), **LR), NEIGHBOURS, Resume),
        (one(FIRST, path="v1/x"), other(curve(81, 200), path="v2/x"), NEIGHBOURS, Resume),
        (one(FIRST, path="b/old/"), other(curve(81, 200), path="b/"), NEIGHBOURS, Resume),
        (one(FIRST, **LR), other(curve(21, 200), **LR), NEIGHBOURS, None),
        (one(FIRST, path="v1/x", **LR), other(curve(21, 200), path="v2/x", **LR), NEIGHBOURS, Resume),
        (one(FIRST), other(curve(21, 200)), NUMBERED, Resume),
        (one(FIRST), other(curve(21, 200)), ROOT, Resume),
    ],
    relate.are_two_streams_of_a_format: [
        (one(FIRST, **A), other(FIRST, **B), ROOT, Rival),
        (one(FIRST, **A), other(FIRST, format="other", **B), ROOT, None),
    ],
    relate.share_points: [
        (one(FIRST), other(curve(50, 150)), ROOT, Copy),
        (one(curve(1, 9, chart_key="train/loss")), other(curve(1, 9, key="train/loss")), ROOT, Copy),
        (one(FIRST), other(NEXT), ROOT, None),
    ],
    relate.share_points_until_a_resume: [
        (one(FIRST), other(curve(1, 2).followed_by([curve(3, 9, 1)])), ROOT, Copy),
        (one(FIRST), other(curve(1, 1).followed_by([curve(2, 9, 1)])), ROOT, None),
        (one(FIRST), other(curve(1, 2).followed_by([curve(3, 9, 1)]), finished=True), ROOT, None),
        (one(FIRST), other(curve(1, 2).followed_by([curve(3, 9, 1)]), snapshot=True), ROOT, None),
        (one(FIRST), other(FIRST), ROOT, None),
    ],
    relate.have_other_values: [(one(FIRST), other(curve(1, 9, 1)), ROOT, Rival), (one(FIRST), other(NEXT), ROOT, None)],
    relate.complement_each_other: [
        (one(FIRST, EPOCH), other(curve(1, 9, key="acc"), EPOCH), ROOT, Beside),
        (one(FIRST), other(NEXT), ROOT, Beside),
        (one(NEXT), other(FIRST), ROOT, None),
    ],
    relate.evaluates_the_training: [
        (one(FIRST, EPOCH), other(VAL, EPOCH), ROOT, Beside),
        (one(FIRST), other(curve(1, 101, key="fid", every=10)), ROOT, Beside),
        (one(FIRST), other(curve(2, 102, key="fid", every=10)), ROOT, None),
        (one(FIRST), one(VAL), STREAM, None),
        (one(FIRST, VAL), other(VAL), ROOT, None),
        (one(curve(1, 100, key="acc")), other(VAL), ROOT, None),
        (one(FIRST), other(curve(1, 9, key="train_loss")), ROOT, None),
        (one(FIRST), other(VAL.but(step_key="epoch")), ROOT, None),
    ],
    relate.has_its_measurements: [
        (one(FIRST), other(curve(10, 90, key="L", every=10, digits=3), trust=PRINTED), ROOT, Copy),
        (one(FIRST), other(curve(1, 90, 1), trust=PRINTED), ROOT, None),
        (one(*TWO), other(TWO[0], curve(1, 20, 5, "val_loss"), trust=PRINTED), ROOT, Copy),
        (one(*TWO), other(TWO[0], curve(1, 20, 5, "val_loss"), trust=RECORDED), ROOT, None),
        (one(*TWO), other(*TWO, trust=RECORDED), ROOT, Copy),
        (one(FIRST), other(curve(1, 1), trust=RECORDED), ROOT, Copy),
        (one(FIRST), other(curve(1, 1, digits=2), trust=RECORDED), ROOT, None),
        (one(FIRST, job=Job(id="1")), other(FIRST, job=Job(id="2")), NEIGHBOURS, None),
    ],
    relate.was_printed_before_the_training: [
        (one(FIRST, written=T + 900, started=T), other(written=T - 100), ROOT, Rival),
        (one(FIRST, written=T + 900, started=T), other(written=T + 100), ROOT, None),
        (one(FIRST, written=T + 900), other(written=T - 100), ROOT, None),
        (one(FIRST, written=T - 100, started=T), other(written=T - 100), ROOT, None),
    ],
    relate.printed_other_values: [
        (one(FIRST), other(curve(10, 90, every=10, offset=1), **known()), ROOT, Rival),
        (one(FIRST), other(curve(10, 90, every=10, offset=0.02), **known()), ROOT, None),
        (one(FIRST), other(curve(10, 90, every=10, offset=1), **known(steps_counted=True)), ROOT, None),
        (one(FIRST), other(curve(10, 90, every=10, offset=1), trust=PRINTED), ROOT, None),
        (one(*TWO), other(*TWO_OTHERS, trust=PRINTED), ROOT, Rival),
        (one(*TWO), other(TWO_OTHERS[0], trust=PRINTED), ROOT, None),
        (one(*TWO), other(*(series.take(slice(9)) for series in TWO_OTHERS), trust=PRINTED), ROOT, None),
    ],
    relate.was_printed_beside_it: [(one(FIRST), other(trust=PRINTED), ROOT, Beside)],
}
WITNESSES = [{"loss": curve(201, 400)}]


def test_each_rule_has_a_test():
    assert [rule for _, rules in relate.RULES for rule in rules] == list(CASES)


@pytest.mark.parametrize("rule", CASES, ids=lambda rule: rule.__name__)
def test_a_rule(rule):
    answers = [rule(relate.Pair(earlier, later, nearness, WITNESSES)) for earlier, later, nearness, _ in CASES[rule]]
    assert [answer and type(answer) for answer in answers] == [right for *_, right in CASES[rule]]


@pytest.mark.parametrize(
    ("earlier", "later", "nearness", "right"),
    [
        (one(FIRST), other(NEXT), STREAM, Resume),
        (one(FIRST), other(NEXT, format="other"), STREAM, Beside),
        (one(FIRST, snapshot=True), other(NEXT, snapshot=True), ROOT, Beside),
        (one(FIRST), other(curve(1, 9, digits=3), format="other"), ROOT, Rival),
        (one(FIRST), other(curve(1, 9, digits=3), format="other"), NEIGHBOURS, Copy),
        (one(FIRST), other(curve(1, 9, key="acc", offset=1), format="other"), NEIGHBOURS, Unknown),
        (one(FIRST), other(curve(1, 9, key="acc", offset=1), trust=PRINTED), ROOT, Beside),
        (one(FIRST), other(curve(1, 9, key="acc", offset=1), trust=PRINTED), NEIGHBOURS, Unknown),
        (one(FIRST), other(curve(1, 9, key="acc", offset=1), trust=RECORDED), ROOT, Unknown),
        (one(FIRST, trust=PRINTED), other(curve(1, 9, key="acc", offset=1), trust=PRINTED), ROOT, Beside),
        (one(FIRST, trust=PRINTED), other(curve(1, 9, key="acc", offset=1), trust=PRINTED), NEIGHBOURS, Unknown),
        (one(FIRST, trust=RECORDED), other(curve(1, 9, key="acc", offset=1), trust=RECORDED), ROOT, Unknown),
        (one(FIRST, trust=PRINTED), one(curve(1, 9, key="acc"), trust=PRINTED), STREAM, Unknown),
    ],
)
def test_which_rules_apply(earlier, later, nearness, right):
    assert type(relate.relate(earlier, later, nearness)) is right


def extents(trainings, key="loss"):
    return [
        (int(one.history[key].steps[0]), int(one.history[key].steps[-1]), len(one.history[key])) for one in trainings
    ]


def in_a_stream(*curves, **more):
    return [piece(series, path=f"a/{at}", started=T + at, **A, **more) for at, series in enumerate(curves)]


class TestLink:
    def test_a_resume_cuts_counts_a_restart_and_says_why(self):
        pieces = in_a_stream(FIRST, curve(81, 200, 1))
        pieces[0].facts.exit = Exit(status="killed", reason="preempted")
        (training,) = link.link(pieces)
        assert extents([training]) == [(1, 200, 200)]
        assert (len(training.abandoned[0]), training.restarts) == (20, ["preempted"])
        assert (training.pieces, training.reasons) == (pieces, {"a/1": "it goes on in the same log"})

    @pytest.mark.parametrize(
        ("later", "more", "restarts"), [(NEXT, {}, 0), (NEXT, LR, 1), (curve(101, 101), LR, 0), (EPOCH, LR, 0)]
    )
    def test_only_a_new_process_that_trains_is_a_restart(self, later, more, restarts):
        assert len(link.link(in_a_stream(FIRST, later, **more))[0].restarts) == restarts

    def test_a_piece_that_is_wholly_trained_over_is_dropped(self):
        pieces = in_a_stream(curve(50, 60), curve(70, 80))
        pieces[1].facts.restarts_at = 50
        assert link.link(pieces)[0].pieces == pieces[1:]
        assert len(link.link([piece(path="a/0", **A), piece(FIRST, path="a/1", **A)])[0].pieces) == 2

    def test_a_resume_goes_to_the_training_that_it_follows_without_a_gap(self):
        assert extents(link.link(in_a_stream(FIRST, curve(1, 20, 1), NEXT))) == [(1, 20, 20), (1, 200, 200)]

    @pytest.mark.parametrize("first", [101, 500])
    def test_among_equals_it_goes_to_the_latest(self, first):
        trainings = link.link(in_a_stream(FIRST, curve(1, 100, 1), curve(first, 600)))
        assert [sorted(one.paths) for one in trainings] == [["a/0"], ["a/1", "a/2"]]

    def test_only_the_latest_attempt_is_begun_again(self):
        assert len(link.link(in_a_stream(TIMED, curve(1, 100, 1, start=200), curve(1, 100, start=400)))) == 3

    def test_an_empty_log_resumes_an_earlier_one_with_its_settings(self):
        settings = [LR, OTHER_LR, LR]
        pieces = [
            piece(*[FIRST][: at < 2], path=f"{at}/x", stream=str(at), started=T + at, **settings[at]) for at in range(3)
        ]
        assert [sorted(one.paths) for one in link.link(pieces)] == [["1/x"], ["0/x", "2/x"]]

    def test_without_times_the_steps_give_the_order_of_files_but_not_within_one(self):
        assert extents(link.link([piece(NEXT, path="a/x"), piece(FIRST, path="a/y")])) == [(1, 200, 200)]
        in_one_file = [piece(NEXT, number=-1, trust=PRINTED), piece(FIRST, trust=PRINTED)]
        assert len(link.chained(link.jobs(in_one_file))) == 2

    def test_recorded_times_give_the_order_where_there_are_any(self):
        pieces = [piece(NEXT, path="a/x", started=T, **A), piece(FIRST, path="b/x", started=T + 9, **B)]
        assert len(link.link(pieces)) == 2

    @pytest.mark.parametrize(
        ("series", "is_a_recap"),
        [
            ([curve(1, 20, key="Error", digits=4)], True),
            ([curve(1, 10, key="Error")], False),
            ([curve(1, 20, key="Error"), curve(1, 20, 2, key="Score")], False),
            ([EPOCH], False),
            (TWO, False),
        ],
    )
    def test_a_recap_has_the_same_curves_in_other_words_and_no_more(self, series, is_a_recap):
        original, later = one(*TWO, trust=PRINTED), one(*series, trust=PRINTED)
        assert link.recaps([original, later]) == [later] * is_a_recap

    def test_of_two_evaluations_with_one_key_neither_joins_the_training(self):
        training, fid = one(FIRST, trust=PRINTED), other(curve(1, 9, key="fid"), trust=PRINTED)
        first, second = (other(VAL, EPOCH, path=path, trust=PRINTED) for path in ("c/z", "d/w"))
        assert [found.lesser for found in link.evaluations([training, fid, first])] == [fid, first]
        assert [found.lesser for found in link.evaluations([training, fid, first, second])] == [fid]

    def test_two_trainings_each_get_an_evaluation_with_that_key(self):
        by_step, by_epoch = one(FIRST, trust=PRINTED), other(curve(1, 100, 1, step_key="epoch"), trust=PRINTED)
        first = other(VAL, path="c/z", trust=PRINTED)
        second = other(VAL.but(step_key="epoch"), path="d/w", trust=PRINTED)
        assert [found.better for found in link.evaluations([by_step, by_epoch, first, second])] == [by_step, by_epoch]

    def test_numbered_files_may_leave_a_gap(self):
        def linked(*paths):
            return len(link.link([piece(FIRST, path=paths[0]), piece(curve(151, 200), path=paths[1])]))

        assert linked("a/log_1.csv", "a/log_2026-01-31.csv") == 1
        assert linked("a/m1_log.csv", "a/m2_log.csv") == 2

    def test_the_first_rank_gives_a_key_that_both_have(self):
        ranks = [
            piece(curve(1, 100, rank, start=0), curve(1, 9, key=f"own{rank}"), path=f"a/rank{rank}", **A)
            for rank in (1, 0)
        ]
        (training,) = link.link(ranks)
        assert (sorted(training.history), training.history["loss"].values[0]) == (
            ["loss", "own0", "own1"],
            FIRST.values[0],
        )
        assert ([series.key for series in training.set_aside], len(ranks[1].facts.notes)) == (["loss"], 1)
        assert training.reasons == {"a/rank1": "it was written at the same time, by another rank of the job"}

    def test_ranks_that_agree_need_no_note(self):
        ranks = [piece(TIMED, path=f"a/rank{rank}", **A) for rank in (0, 1)]
        assert (len(link.link(ranks)), ranks[0].facts.notes) == (1, [])

    @pytest.mark.parametrize(("folder", "session", "points"), [("rank", "s", 100), ("part", "s", 200)])
    def test_ranks_may_each_have_a_folder(self, folder, session, points):
        ranks = [
            piece(curve(1, 100, n, start=0), path=f"{folder}{n}/x", stream=f"{folder}{n}", session=session)
            for n in (0, 1)
        ]
        assert extents(link.link(ranks)) == [(1, 100, points)]

    def test_a_process_that_logged_nothing_does_not_part_two_ranks(self):
        pieces = [
            piece(TIMED, path="a/0", **A),
            piece(path="a/1", **A),
            piece(curve(1, 100, 1, start=1), path="a/2", **A),
        ]
        assert extents(link.link(pieces)) == [(1, 100, 100)]

    def test_a_printed_copy_is_found_past_other_jobs(self):
        logs = [piece(series, path=f"a/{at}", trust=PRINTED) for at, series in enumerate([FIRST, NEXT, FIRST])]
        assert [len(job.pieces) for job in link.jobs([*logs, piece(trust=PRINTED)])] == [2, 1, 1]

    def test_a_copy_gives_its_more_exact_values(self):
        rounded = curve(1, 100, digits=2, precision=Precision(absolute=0.005))
        (training,) = link.link([piece(rounded, path="a/x"), piece(curve(1, 100), path="b/y")])
        assert training.history["loss"].values.tolist() == FIRST.values.tolist()

    def test_each_piece_and_point_of_exact_copies_counts_once(self):
        pieces = [piece(FIRST, path="a/x"), piece(FIRST, path="b/y"), piece(FIRST, path="c/s", snapshot=True)]
        (training,) = link.link(pieces)
        assert (extents([training]), len(training.pieces)) == ([(1, 100, 100)], 3)
        assert extents(link.link(pieces[:2])) == [(1, 100, 100)]

    def test_a_log_without_points_joins_no_snapshot(self):
        assert [len(one.pieces) for one in link.link([piece(FIRST, snapshot=True), piece(path="b/y", **B)])] == [1, 1]

    def test_a_resume_has_ranks_of_its_own(self):
        curves = TIMED, curve(101, 200, start=500), curve(101, 200, 1, start=501)
        assert extents(link.link(in_a_stream(*curves))) == [(1, 200, 200)]

    def test_a_stream_that_only_the_resume_has_goes_along(self):
        streams = [("1", "train", FIRST), ("2", "train", NEXT), ("2", "val", TWO[1])]
        pieces = [
            piece(series, path=f"{session}/{name}/x", stream=f"{session}/{name}", session=session, started=T + at)
            for at, (session, name, series) in enumerate(streams)
        ]
        assert len(link.link(pieces)) == 1

    def test_a_charts_name_stands_for_its_key_only_where_neither_is_taken(self):
        charted, chart = FIRST.but(chart_key="train/loss"), FIRST.but(key="train/loss")
        both = {"loss": charted, "train/loss": chart}
        assert list(relate.in_names_of({"loss": charted}, {"train/loss": chart})) == ["loss"]
        assert list(relate.in_names_of(both, {"train/loss": chart})) == ["train/loss"]
        assert list(relate.in_names_of({"loss": charted}, both)) == ["loss", "train/loss"]

    def test_a_sessions_streams_are_joined_in_turn(self):
        def stream(name, at, seed):
            return piece(curve(1, 9, seed, name), path=f"{name}/{at}", stream=name, session="s", started=T + at)

        trainings = link.link([stream("train", 0, 0), stream("val", 1, 0), stream("train", 2, 1), stream("val", 3, 1)])
        assert [sorted(one.paths) for one in trainings] == [["train/0", "val/1"], ["train/2", "val/3"]]

    def test_a_log_joins_the_snapshot_with_most_of_its_points_and_is_cut_where_that_parts(self):
        parted = curve(1, 50).followed_by([curve(51, 100, 1)])
        snapshots = [piece(series, path=f"c{at}/s", snapshot=True) for at, series in enumerate([curve(1, 50), parted])]
        (training,) = link.link([*snapshots, piece(curve(1, 60), format="other")])
        assert (training.history["loss"].values.tolist(), len(training.abandoned[0])) == (parted.values.tolist(), 10)

    def test_two_snapshots_are_not_joined_for_other_keys(self):
        assert len(link.link([piece(FIRST, snapshot=True), piece(TWO[0], path="b/y", snapshot=True)])) == 2

    def test_a_log_with_other_keys_goes_to_the_latest_and_a_copy_to_its_original(self):
        snapshots = [
            piece(curve(1, 9, at), curve(1, 9, at, f"k{at}"), path=f"c{at}/s", snapshot=True, written=at)
            for at in (0, 1)
        ]
        logs = [piece(curve(1, 9, key="k0"), path="l/copy"), piece(TWO[0], path="m/beside", format="other")]
        assert [sorted(one.paths) for one in link.link(snapshots + logs)] == [["c0/s", "l/copy"], ["c1/s", "m/beside"]]

    def test_what_the_user_calls_one_run_loses_no_point(self):
        def as_one(*curves):
            return extents(link.as_one([one(series, path=f"{at}/x") for at, series in enumerate(curves)]))

        assert as_one(FIRST, curve(1, 50, 1)) == [(1, 150, 150)]
        assert as_one(curve(500, 599), FIRST) == [(1, 599, 200)]
        assert as_one(FIRST, curve(1, 150))[0][:2] == (1, 150)


class TestPairUp:
    def paired(self, better, lesser):
        return [(better.index(found.better), lesser.index(found.lesser)) for found in link.pair_up(better, lesser)]

    def test_each_goes_to_the_training_with_most_of_its_points(self):
        better = [one(FIRST), one(curve(1, 10).followed_by([curve(11, 100, 1)]))]
        assert self.paired(better, [one(FIRST, trust=PRINTED)]) == [(0, 0)]

    def test_two_trainings_each_get_their_own(self):
        curves = FIRST, curve(1, 100, 1)
        recorded = [one(series, trust=RECORDED) for series in curves]
        assert sorted(self.paired([one(series) for series in curves], recorded)) == [(0, 0), (1, 1)]

    def test_with_one_seed_the_nearest_in_time_wins_or_else_the_latest(self):
        recorded = [one(FIRST, trust=RECORDED, started=T + at) for at in (0, 900)]
        assert self.paired([one(FIRST, started=T + 5)], recorded) == [(0, 0)]
        assert self.paired([one(FIRST)], recorded) == [(0, 1)]

    @pytest.mark.parametrize(
        "further", [one(curve(51, 90), trust=RECORDED), one(curve(1, 40), trust=RECORDED, format="b")]
    )
    def test_a_recorded_resume_or_another_trackers_run_is_a_further_part(self, further):
        assert self.paired([one(FIRST)], [one(curve(1, 50), trust=RECORDED), further]) == [(0, 0), (0, 1)]

    @pytest.mark.parametrize(
        ("further", "pairs"), [(curve(1, 20), 2), (curve(1, 20).followed_by([curve(21, 22, 1)]), 1)]
    )
    def test_a_second_printed_training_must_have_no_other_value(self, further, pairs):
        assert len(self.paired([one(FIRST)], [one(further, trust=PRINTED), one(FIRST, trust=PRINTED)])) == pairs

    def test_a_printed_training_that_has_other_columns_of_the_table_is_no_further_part(self):
        assert len(self.paired([one(*TWO)], [one(series, trust=PRINTED) for series in TWO])) == 1

    def test_two_consoles_of_one_root_are_not_compared_as_a_console_and_its_table(self):
        printed = one(FIRST, trust=PRINTED), other(FIRST, trust=PRINTED, format="b")
        assert isinstance(relate.relate(*printed, ROOT), Unknown)

    def test_without_a_common_point_the_latest_free_ones_are_paired(self):
        better = [one(curve(1, 9, seed)) for seed in range(3)]
        printed = [one(trust=PRINTED), one(trust=PRINTED), one(curve(1, 9, 2), trust=PRINTED)]
        assert self.paired(better, printed) == [(2, 2), (1, 1)]
        assert self.paired(better, [one(curve(1, 9, offset=1), **known())]) == []


class TestCut:
    def courses(self, *curves, **more):
        logged = (np.concatenate([getattr(series, column) for series in curves]) for column in ("steps", "values"))
        return [course for _, course in turns(*logged, **more)]

    def next_epoch(self, number):
        return curve(100 * number + 1, 100 * number + 100).but(steps=FIRST.steps)

    @pytest.mark.parametrize(
        ("later", "course"),
        [
            (curve(81, 200, 1), Course.RESUME),
            (curve(1, 200), Course.RESUME),
            (curve(1, 50), Course.REPEAT),
            (curve(1, 50, 1), Course.NEW_TRAINING),
            (curve(3, 3).followed_by([NEXT]), Course.OUT_OF_ORDER),
            (curve(1, 1, 1), Course.NEW_TRAINING),
        ],
    )
    def test_what_a_step_that_goes_back_means(self, later, course):
        assert self.courses(FIRST, later) == [course]

    def test_a_resume_trains_a_logged_step_again(self):
        assert self.courses(curve(2, 100, every=2), curve(81, 121, every=2)) == [Course.OUT_OF_ORDER]

    def test_epochs_and_then_another_training(self):
        curves = FIRST, self.next_epoch(1), self.next_epoch(2), curve(1, 100, 1), self.next_epoch(1)
        assert self.courses(*curves) == [Course.NEXT_EPOCH] * 2 + [Course.NEW_TRAINING, Course.NEXT_EPOCH]
        assert self.courses(*curves[:2], may_count_epochs=False) == [Course.NEW_TRAINING]

    def test_one_row_of_another_process_is_a_training(self):
        assert self.courses(curve(1, 1), curve(1, 1, 1)) == []
        assert self.courses(curve(1, 1), curve(1, 1, 1), processes="ab") == [Course.NEW_TRAINING]

    @pytest.mark.parametrize(
        ("so_far", "value", "epochs", "right"),
        [
            (np.linspace(2, 1, 10), 1.1, 0, True),
            (np.linspace(2, 1, 9), 1.1, 0, False),
            (np.linspace(2, 1, 10), 1.5, 0, False),
            (np.linspace(2, 1, 10), 0.1, 0, False),
            (np.linspace(2, 1, 10), 1.5, 1, True),
            (np.linspace(2, 1, 10), math.nan, 1, True),
            (np.linspace(2, 1, 10), 1.9, 1, False),
            ([1.1, 2, 1.1, 2, 1, 2, 1, 1, 2, 1], 1, 0, False),
        ],
    )
    def test_whether_a_curve_goes_on(self, so_far, value, epochs, right):
        assert is_next_epoch(so_far, value, epochs) is right

    def test_each_key_is_cut_on_its_own_axis(self):
        by_epoch, test = curve(1, 10, key="acc", step_key="epoch"), curve(1, 90, key="test")
        earlier = {series.key: series for series in (FIRST, by_epoch, test, curve(1, 9, key="early"))}
        assert resume_cut(earlier, {"loss": curve(5, 200)}) == {"loss": 5, "test": 5, "early": 5}
        later = {"loss": curve(81, 200), "acc": curve(9, 20, key="acc"), "early": curve(1, 9, key="early")}
        assert resume_cut(earlier, later) == {"loss": 81, "acc": 9, "test": 81}

    def test_the_key_that_is_trained_again_decides_and_by_its_steps(self):
        coarse = FIRST.but(times=T + FIRST.steps // 50)
        earlier = {"loss": coarse, "gone": curve(1, 200, key="gone")}
        assert resume_cut(earlier, {"loss": curve(81, 200)}) == {"loss": 81, "gone": 81}

    def test_with_wall_times_a_key_is_cut_at_that_moment(self):
        earlier = {"loss": TIMED, "acc": curve(1, 10, key="acc", start=9, pace=10), "undated": curve(1, 90)}
        assert resume_cut(earlier, {"loss": curve(81, 200)}) == {"loss": 81, "acc": 9, "undated": 81}
        at_once = {"loss": curve(1, 100, start=0, pace=0), "acc": curve(1, 10, key="acc", start=0, pace=0)}
        assert resume_cut(at_once, {"loss": curve(81, 200)}) == {"loss": 81}

    @pytest.mark.parametrize(
        ("earlier", "later", "declared", "cut"),
        [
            ({"loss": FIRST}, {"loss": NEXT}, None, {}),
            ({"loss": FIRST}, {"loss": FIRST}, None, {}),
            ({"loss": FIRST}, {"loss": NEXT}, 90, {"loss": 90}),
            ({"loss": FIRST, "acc": curve(1, 9, key="acc", start=0)}, {}, 500, {}),
            ({}, {"loss": NEXT}, 90, {}),
            ({"loss": FIRST, "acc": curve(100, 100, key="acc")}, {"acc": curve(100, 100, 1, "acc")}, None, {}),
            ({"loss": FIRST}, {"loss": curve(100, 100, 1)}, None, {"loss": 100}),
        ],
    )
    def test_what_only_adds_cuts_nothing(self, earlier, later, declared, cut):
        assert resume_cut(earlier, later, declared) == cut

    def test_a_count_of_32_bits_is_unwrapped(self):
        true = np.arange(12) * 7e8
        assert unwrapped((true + 2**31) % 2**32 - 2**31).tolist() == true.tolist()
        for resumed in ([5, -1, 6], [3e9, 5, 6], [3e9, -1, 6]):
            assert unwrapped(np.array(resumed)).tolist() == resumed

    def test_counters_that_take_turns(self):
        two_jobs = [*range(1, 21), *(step for late in range(1, 5) for step in (late, late, late + 20))]
        assert strands(np.array(two_jobs)).tolist() == [0] * 20 + [1, 1, 0] * 4
        for one_job in ([1, 2, 3], [1, 2, 3, 2, 3, 4], [1, 2, 1, 3, 2, 4, 3, 5], [*range(1, 21), 1, 21, 22]):
            assert strands(np.array(one_job)) is None
        assert strands(np.array([*two_jobs, *range(0, -9, -1)])) is None
        assert [follows(step, 10, 10) for step in (10, 20, 30)] == [False, True, False]


class TestSteps:
    @pytest.mark.parametrize(
        ("later", "earlier", "right"),
        [
            ([50, 60], range(50, 500, 10), True),
            ([1, 2], range(500), True),
            ([15, 30], range(10, 500, 10), True),
            ([20, 40], range(20 - 10, 500, 10), True),
            ([10, 20], [1, *range(10, 500, 10)], False),
            ([130, 170], range(100, 5000, 100), True),
            ([200, 210], range(100, 5000, 100), False),
            ([130, 170], range(100, 600, 100), False),
            ([650, 660], range(100, 50000, 100), False),
            ([3], range(1, 500), False),
            ([1], range(500), False),
        ],
    )
    def test_whether_a_log_begins_at_the_start(self, later, earlier, right):
        assert steps.is_at_the_start(np.array(later), np.array(earlier)) is right

    def test_it_is_not_enough_that_an_evaluation_starts_over(self):
        earlier = {"loss": FIRST, "val": curve(1, 10, key="val"), "epoch": FIRST}
        assert not steps.starts_over(earlier, {"loss": curve(81, 200), "val": curve(1, 10, key="val"), "epoch": FIRST})
        assert not steps.starts_over({"loss": NEXT, "val": curve(1, 9)}, {"val": curve(1, 1)})

    def test_only_the_most_often_logged_curves_must_start_over(self):
        rare = {key: curve(1, 9, key=key) for key in ("val", "test")}
        assert not steps.starts_over({"loss": FIRST, **rare}, {"loss": curve(81, 200), **rare})
        assert steps.starts_over({"loss": curve(1, 9), "epoch": FIRST}, {"loss": FIRST, "epoch": curve(50, 60)})

    def test_the_main_curve_is_the_longest_loss_that_is_measured(self):
        constant = Series.of("loss_scale", FIRST.steps, np.ones(100))
        best_last = [curve(1, 200, key="epoch"), curve(1, 9), curve(1, 100, key="acc"), constant, FIRST]
        for end in range(1, 6):
            assert steps.main_curve(dict(enumerate(best_last[:end]))) is best_last[end - 1]
        assert steps.main_key({"epoch": NEXT, "loss": curve(1, 9)}, {"epoch": NEXT, "loss": NEXT}) == "loss"

    @pytest.mark.parametrize(
        ("later", "key"),
        [
            ({"val": curve(5, 20)}, "val"),
            ({"loss": curve(100, 100)}, "loss"),
            ({"loss": NEXT}, None),
            ({"epoch": FIRST}, None),
        ],
    )
    def test_which_key_is_trained_again(self, later, key):
        assert steps.retrained_key({"loss": FIRST, "val": curve(1, 9), "epoch": curve(1, 100)}, later) == key

    @pytest.mark.parametrize(
        ("earlier", "later", "right"), [([1, 51, 101], [151, 201], False), ([50], [100], False), ([50], [500], True)]
    )
    def test_a_gap_is_measured_in_strides(self, earlier, later, right):
        assert steps.leaves_a_gap(np.array(earlier), np.array(later)) is right

    def test_a_log_that_begins_among_the_first_points_resumes_nothing(self):
        assert steps.share_kept(curve(100, 5000, every=100), curve(130, 900, every=10)) == 0

    def test_a_repeat_may_have_other_timings_and_rates(self):
        def history(seed):
            return {"loss": FIRST, "seconds": curve(1, 9, seed), "lr": curve(1, 9, seed), f"loss_{seed}": FIRST}

        assert steps.repeats(history(0), history(1))
        assert not steps.repeats({"x": FIRST}, {"x": curve(1, 9, 1)})

    def test_only_a_measured_curve_of_some_length_shows_a_leap(self):
        later = curve(101, 200, offset=9)
        assert [steps.leaps(earlier, later) for earlier in (FIRST, curve(96, 100), FIRST.but(key="lr"))] == [1, 0, 0]

    def test_a_log_that_begins_within_its_first_stride_resumes_nothing(self):
        assert steps.share_kept(Series.of("loss", [1, 10, 20, 30], [4, 3, 2, 1]), curve(10, 90, every=10)) == 0


class TestComparison:
    def test_keys_steps_and_rounding_may_all_differ(self):
        by_row = curve(10, 100, key="L", every=10, digits=3).but(steps=np.arange(10))
        found = Comparison({"L": by_row}, {"acc": curve(1, 9, 1, "acc"), "loss": curve(10, 100, every=10)})
        assert found.matches == {"L": ("loss", Precision(absolute=0.0005))}
        assert found.in_their_terms(by_row).steps.tolist() == list(range(10, 110, 10))
        assert (found.shared, found.compared, found.has_them_all) == (10, 10, True)

    def test_where_no_rule_maps_the_steps_the_values_still_match(self):
        theirs = Series.of("loss", [1, 2, 4, 8, 16, 32, 64], FIRST.values[:7])
        for length, goes_further in ((5, True), (9, False)):
            found = Comparison({"loss": curve(1, length).but(steps=np.arange(length) + 100)}, {"loss": theirs})
            assert (found.can_place(FIRST), found.shared, found.theirs_goes_further) == (
                False,
                min(length, 7),
                goes_further,
            )

    def test_a_namesake_goes_before_a_twin_of_another_name(self):
        both = {"loss": FIRST, "train/loss": FIRST.but(key="train/loss")}
        assert {key: match.key for key, match in Comparison(both, both).matches.items()} == {key: key for key in both}

    def test_candidates_are_found_at_their_steps_or_in_order(self):
        index = Candidates((seed, curve(1, 100, seed)) for seed in range(50))
        assert index.like([curve(10, 90, 7, every=10, digits=4)]) == [7]
        assert index.like([curve(1, 9, 8).but(steps=np.arange(9) * 5)]) == [8]
        assert index.like([curve(1, 9, 8)], lambda seed: seed != 8) == []
