"""What the settings do to the scores of the next token, in transformers' order."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from slimtensor._core.dtypes import Array
from slimtensor._ops.calling import call_op
from slimtensor.errors import RunError

Rule = Callable[[Array, list[int]], None]  # changes the scores of the token that follows these


def log_total(scores: Array) -> Array:
    """The logarithm of the sum of the exponentials, along the last axis."""
    return call_op("aten::logsumexp", scores, [-1], True)  # type: ignore[no-any-return]


def require_finite(highest: float) -> None:
    if not -np.inf < highest < np.inf:
        raise RunError(f"the highest score of any token is {highest}")


def _scale(scores: Array, tokens: list[int], penalty: float) -> None:
    known = [token for token in set(tokens) if token < len(scores)]
    scores[known] = np.where((seen := scores[known]) < 0, seen * penalty, seen / penalty)


def _ends_with(tokens: list[int], start: Sequence[int]) -> bool:
    return not start or tokens[-len(start) :] == list(start)


def _repeats(tokens: list[int], earlier: list[int], size: int) -> list[int]:
    """The tokens that would complete a run of `size` which `earlier` has."""
    if size <= 1 or len(tokens) < size - 1:
        return earlier if size == 1 else []
    tail = tokens[1 - size :]
    ends = (at for at in range(size - 1, len(earlier)) if earlier[at - 1] == tail[-1])
    return [earlier[at] for at in ends if earlier[at + 1 - size : at] == tail]


class Scoring:
    def __init__(
        self, settings: Mapping[str, Any], start: int, limit: int, source: list[int], last_rule: Rule | None = None
    ) -> None:
        """The reply follows `start` tokens, and ends at a length of `limit`. `source` is what the caller gave."""
        self.settings, self.start, self.limit = settings, start, limit
        self._source, self._last_rule = source, last_rule
        self.stops: Sequence[int] = settings["eos_token_id"]
        self._biases = {tuple(phrase): bias for phrase, bias in settings["sequence_bias"]}
        self._bad = [phrase for phrase in settings["bad_words_ids"] if phrase[:-1] or phrase[0] not in self.stops]
        least = settings["min_new_tokens"]
        self._least = settings["min_length"] or 0 if least is None else start + least
        self._first_free = start + (start == 1 and settings["forced_bos_token_id"] is not None)

    @staticmethod
    def _forbid(scores: Array, tokens: Sequence[int]) -> None:
        if tokens:
            scores[[token for token in tokens if token < len(scores)]] = -np.inf

    def adjust(self, scores: Array, tokens: list[int]) -> None:
        """Applies the settings that do not depend on sampling."""
        s, length = self.settings, len(tokens)
        for phrase, bias in self._biases.items():
            if _ends_with(tokens, phrase[:-1]):
                scores[phrase[-1]] += bias
        if s["encoder_repetition_penalty"] != 1:
            _scale(scores, self._source, 1 / s["encoder_repetition_penalty"])
        if s["repetition_penalty"] != 1:
            _scale(scores, tokens, s["repetition_penalty"])
        self._forbid(
            scores,
            [
                *_repeats(tokens, tokens, s["no_repeat_ngram_size"]),
                *_repeats(tokens, self._source, s["encoder_no_repeat_ngram_size"]),
                *[phrase[-1] for phrase in self._bad if _ends_with(tokens, phrase[:-1])],
                *(self.stops if length < self._least else ()),
            ],
        )
        forced = [s["forced_bos_token_id"]] if length == 1 and s["forced_bos_token_id"] is not None else []
        if forced := (length == self.limit - 1 and list(s["forced_eos_token_id"])) or forced:
            scores[:] = -np.inf
            scores[forced] = 0
        if s["remove_invalid_values"]:
            np.nan_to_num(scores, copy=False)
        if (decay := s["exponential_decay_length_penalty"]) and (steps := length - self.start - decay[0]) > 0:
            stops = [token for token in self.stops if token < len(scores) and np.isfinite(scores[token])]
            scores[stops] += abs(scores[stops]) * (decay[1] ** steps - 1)
        self._forbid(scores, s["suppress_tokens"])
        self._forbid(scores, s["begin_suppress_tokens"] if length == self._first_free else ())
        if self._last_rule:
            self._last_rule(scores, tokens)

    def narrow(self, scores: Array, least: int = 1) -> tuple[Array, Array]:
        """The tokens that may be drawn, at least so many, and their scores at the temperature."""
        s = self.settings
        require_finite(scores.max())
        top_k = max(s["top_k"], least) if s["top_k"] else len(scores)
        kept = np.flatnonzero(
            scores >= np.partition(scores, -top_k)[-top_k] if top_k < len(scores) else scores > -np.inf
        )
        kept = kept[scores[kept] > -np.inf]
        left = scores[kept].astype(np.float64) / s["temperature"]
        for name, cut in _CUTS.items():
            if 0 < s[name] < 1 or (name == "min_p" and s[name] == 1):
                logs = left - log_total(left)
                distance, most = cut(np.exp(logs), logs, s[name])
                nearest = min(least, len(left)) - 1
                stays = distance <= max(most, np.partition(distance, nearest)[nearest])
                kept, left = kept[stays], left[stays]
        return kept, left

    def draw(self, scores: Array, random: np.random.Generator) -> int:
        kept, left = self.narrow(scores)
        total = np.exp(left - left.max()).cumsum()
        return int(kept[np.searchsorted(total, random.random() * total[-1], "right")])


def _covering(distance: Array, chances: Array, mass: float) -> tuple[Array, float]:
    order = np.argsort(distance)
    return distance, distance[order[min(int(np.searchsorted(chances[order].cumsum(), mass)), len(order) - 1)]]


# From the chances, their logarithms and the setting, each gives every token a distance, and the greatest that stays.
_CUTS: dict[str, Callable[[Array, Array, float], tuple[Array, float]]] = {
    "top_p": lambda chances, _, mass: _covering(-chances, chances, mass),
    "min_p": lambda chances, _, share: (-chances, -share * chances.max()),
    "typical_p": lambda chances, logs, mass: _covering(abs(logs - (chances * logs).sum()), chances, mass),
    "epsilon_cutoff": lambda chances, _, least: (-chances, -least),
    "eta_cutoff": lambda chances, logs, eta: (-chances, -min(eta, eta**0.5 * np.exp((chances * logs).sum()))),
}
