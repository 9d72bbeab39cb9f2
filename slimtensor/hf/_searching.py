"""Makes a reply, a token at a time or with beams. Each function is a part of a job for the scheduler."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from slimtensor._core.dtypes import Array
from slimtensor.errors import InputError
from slimtensor.hf._sampling import Scoring, log_total, require_finite
from slimtensor.hf._scheduler import Job, Past, Row


class Said(NamedTuple):
    """What a job that makes one reply reports: first what came before the reply, and then each token."""

    tokens: list[int]
    past: Past  # of the conversation with these, or with all but the last


class Beam(NamedTuple):
    score: float
    tokens: list[int]
    past: Past  # of all but the last


def limit_of(settings: Mapping[str, Any], start: int, capacity: int) -> int:
    """The length at which a reply that follows `start` tokens must end."""
    if settings["max_new_tokens"] is not None:
        return int(min(start + settings["max_new_tokens"], capacity))
    return int(min(settings["max_length"], capacity)) if (settings["max_length"] or 0) > start else capacity


def random_of(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"the seed must be a whole number of at least 0, got {seed!r}") from None


def reply(scoring: Scoring, tokens: list[int], past: Past, logits: Array, random: Any, report: bool = True) -> Job:
    """Goes on from the logits after `tokens`. Returns the reply; with `report`, it also yields each token."""
    seconds = scoring.settings["max_time"]
    deadline = math.inf if seconds is None else time.monotonic() + seconds

    def is_last(length: int) -> bool:
        return length >= scoring.limit or time.monotonic() > deadline

    if scoring.limit <= len(tokens):
        return []
    if scoring.settings["num_beams"] > 1:
        best = yield from _beams(scoring, Beam(0, tokens, past), logits[None], random, is_last)
        for at in range(len(tokens), len(best.tokens)) if report else ():
            yield Said([best.tokens[at]], best.past._replace(length=at))
        return best.tokens[len(tokens) :]
    tokens = list(tokens)
    while True:
        scoring.adjust(logits, tokens)
        token = scoring.draw(logits, random) if scoring.settings["do_sample"] else int(logits.argmax())
        require_finite(logits[token])
        tokens.append(token)
        if report:
            yield Said([token], past)
        if token in scoring.stops or is_last(len(tokens)):
            return tokens[scoring.start :]
        (past,), (logits,) = yield [Row(past, [token])]


def _highest(scores: Array, totals: Array, count: int) -> tuple[Array, Array]:
    """The flat places and the values of the `count` highest of scores + totals[:, None], or of a few more."""
    width = scores.shape[1]
    parts = min(count, width)
    # Each of these is a different candidate's score, so the least of the best few is a bound, and nothing is sorted.
    peaks = np.sort(scores[:, : width // parts * parts].reshape(len(scores), parts, -1).max(-1) + totals[:, None], None)
    bound = peaks[-count] if len(peaks) >= count else -np.inf
    margin = 1e-5 * (1 + abs(bound))  # for the rounding of the sum
    places = np.flatnonzero(~(scores <= (bound - margin - totals)[:, None]))
    return places, scores.ravel()[places] + totals[places // width]


def _candidates(scoring: Scoring, beams: list[Beam], logits: Array, random: Any) -> list[tuple[float, int, int]]:
    """The best continuations first, each as its score, its beam and its token."""
    settings, width = scoring.settings, logits.shape[1]
    least = max(2, 1 + len(scoring.stops))  # for each beam, so that enough go on whichever stop
    count, totals = least * settings["num_beams"], np.array([beam.score for beam in beams], np.float32)
    scores = logits - log_total(logits)  # not in place, which is slow while other cores have them in their caches
    for beam, own in zip(beams, scores, strict=True):
        scoring.adjust(own, beam.tokens)
        if settings["do_sample"]:
            kept, left = scoring.narrow(own, least)
            own[:] = -np.inf
            own[kept] = left
    if settings["renormalize_logits"]:
        scores -= log_total(scores)
    if settings["do_sample"]:  # the highest with Gumbel's noise are a draw without replacement
        places = np.flatnonzero(scores > -np.inf)
        values = scores.ravel()[places] + totals[places // width]
        drawn = np.argsort(-values - random.gumbel(size=len(values)))[:count]
        places, values = places[drawn], values[drawn]
    else:
        places, values = _highest(scores, totals, count)
    require_finite(values.max(initial=-np.inf))
    order = np.argsort(-values, kind="stable")[:count]
    return [
        (value, *divmod(place, width))
        for value, place in zip(values[order].tolist(), places[order].tolist(), strict=True)
    ]


def _beams(scoring: Scoring, first: Beam, logits: Array, random: Any, is_last: Callable[[int], bool]) -> Job:
    """Returns the best finished Beam."""
    count, penalty, early = map(scoring.settings.__getitem__, ("num_beams", "length_penalty", "early_stopping"))
    beams, pasts, finished = [first], [first.past], list[Beam]()
    for made in range(1, scoring.limit - scoring.start + 1):
        last, going = is_last(scoring.start + made), list[Beam]()
        with np.errstate(over="ignore", invalid="ignore"):
            candidates = _candidates(scoring, beams, logits, random)
        for rank, (score, parent, token) in enumerate(candidates):
            ends = last or token in scoring.stops
            if ends and rank < count:
                finished.append(Beam(score / made**penalty, [*beams[parent].tokens, token], pasts[parent]))
            elif not ends and len(going) < count:
                going.append(Beam(score, [*beams[parent].tokens, token], pasts[parent]))
        beams, finished = going, sorted(finished, key=lambda beam: -beam.score)[:count]
        hoped = scoring.limit - scoring.start if early == "never" and penalty > 0 else made
        if not beams or (
            len(finished) == count and (early is True or beams[0].score / hoped**penalty <= finished[-1].score)
        ):
            break
        pasts, logits = yield [Row(beam.past, beam.tokens[-1:]) for beam in beams]
    return finished[0]
