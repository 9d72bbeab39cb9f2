"""Chooses the next token from logits, by transformers' generation settings."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from slimtensor.errors import InputError, RunError

_TOP_K = 50  # transformers' default, where it samples


class Sampler:
    def __init__(self, settings: Mapping[str, Any], seed: int | None = None, **given: float | None) -> None:
        """What is given, and is not None, takes the place of the model's setting."""
        own = {"temperature": 1, "top_k": _TOP_K, "top_p": 1, "repetition_penalty": 1}
        own |= {name: settings[name] for name in own.keys() & settings.keys()}
        asks_to_sample = any(given.get(name) is not None for name in ("top_k", "top_p"))
        own["temperature"] *= bool(settings.get("do_sample")) or asks_to_sample
        chosen: dict[str, Any] = own | {name: value for name, value in given.items() if value is not None}
        for name, rule, holds in (
            ("temperature", "at least 0", lambda x: 0 <= x < np.inf),
            ("top_k", "a whole number of at least 0", lambda x: isinstance(x, Integral) and int(x) >= 0),
            ("top_p", "above 0 and at most 1", lambda x: 0 < x <= 1),
            ("repetition_penalty", "above 0", lambda x: 0 < x < np.inf),
        ):
            if not isinstance(chosen[name], Real) or not holds(chosen[name]):
                raise InputError(f"{name} must be {rule}, got {chosen[name]!r}")
        self._settings, self._random = {**settings, **chosen}, np.random.default_rng(seed)
        self.stops: list[int] = np.ravel(settings.get("eos_token_id", [])).tolist()

    def _forbidden(self, tokens: Sequence[int], made: int) -> list[int]:
        get = self._settings.get
        found = [*get("suppress_tokens", ()), *(() if made else get("begin_suppress_tokens", ()))]
        if made < get("min_new_tokens", 0) or len(tokens) < get("min_length", 0):
            found += self.stops
        phrases = [phrase for phrase in get("bad_words_ids", ()) if phrase[:-1] or phrase[0] not in self.stops]
        if size := get("no_repeat_ngram_size"):
            phrases += [tokens[at : at + size] for at in range(len(tokens) - size + 1)]
        return found + [last for *start, last in phrases if not start or tokens[-len(start) :] == start]

    def __call__(self, logits: Any, tokens: Sequence[int], made: int) -> int:
        """The logits are changed. Of the tokens so far, `made` are of this reply."""
        temperature, top_k, top_p, penalty = map(
            self._settings.__getitem__, ("temperature", "top_k", "top_p", "repetition_penalty")
        )
        if penalty != 1:
            logits[tokens] = np.where((seen := logits[tokens]) < 0, seen * penalty, seen / penalty)
        logits[[token for token in self._forbidden(tokens, made) if token < len(logits)]] = -np.inf
        if not np.isfinite(logits[best := int(logits.argmax())]):
            raise RunError(f"the model's highest logit is {logits[best]}")
        if temperature == 0:
            return best
        kept = np.argpartition(logits, -top_k)[-top_k:] if 0 < top_k < len(logits) else np.arange(len(logits))
        chances = np.exp((logits[kept].astype(np.float64) - logits[best]) / temperature)
        if top_p < 1:
            order = np.argsort(-chances)
            order = order[: np.searchsorted(chances[order].cumsum(), top_p * chances.sum()) + 1]
            kept, chances = kept[order], chances[order]
        return int(self._random.choice(kept, p=chances / chances.sum()))
