"""Runs the requests of a Generator and its clones in shared steps.

A request is a job: a Python generator that yields what it needs of the model, and is sent the result. There is no
thread of ours. A caller who waits for its own request takes a step for all of them, unless another is taking one.
"""

import collections
import itertools
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from slimtensor._core.dtypes import Array
from slimtensor.errors import RunError, SlimTensorError

_MOST_REQUESTS = 64  # in one step
_MOST_ROWS = 256
_PROMPT_TOKENS = 512  # in one step
_PROMPT_TOKENS_BESIDE_REPLIES = 128
_LEAST_PART = 16
_MOST_AHEAD = 8  # results that a request makes beyond those that its caller has taken


class Past(NamedTuple):
    """The tokens that the model has read. It never changes, so conversations and beams can share one."""

    held: Any = None  # the engine's keys and values, which may go on beyond `length`
    length: int = 0
    source: Any = None  # the engine's form of what an encoder gave


class Row(NamedTuple):
    """Tokens to read after a past. A job yields a list of them, and is sent their new pasts and their next logits."""

    past: Past
    ids: list[int]


class Encode(NamedTuple):
    """A job that yields this is sent an empty past that attends to the source."""

    source: Array


Job = Generator[Any, Any, Any]  # whatever else it yields is a result for its caller


class Engine(Protocol):
    company: int  # how many inputs of one call it is worth working on at once

    def encode(self, sources: Sequence[Array]) -> list[Past]:
        """Of as many of the first sources as make one step's work."""

    def read(self, rows: Sequence[Row]) -> tuple[list[Past], Array]: ...


class Request:
    def __init__(self, job: Job) -> None:
        self.results: collections.deque[Any] = collections.deque()
        self.error: BaseException | None = None
        self.done = False
        self.job = job
        self.need: Any = None  # None until it has started

    def advance(self, value: Any) -> None:
        try:
            self.need = self.job.send(value)
            while type(self.need) not in (list, Encode):
                self.results.append(self.need)
                self.need = next(self.job)
        except StopIteration:
            self.end(None)
        except Exception as error:
            self.end(error)
        except BaseException:  # a signal for this thread, which may not be the request's own
            self.end(RunError("the thread that worked on this request was interrupted"))
            raise

    def end(self, error: BaseException | None) -> None:
        self.error, self.need, self.done = error, None, True


class Scheduler:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._changed = threading.Condition()
        self._stepping = False
        self._requests: list[weakref.ref[Request]] = []  # so that one which its caller drops is gone

    def submit(self, job: Job) -> Request:
        request = Request(job)
        with self._changed:
            self._requests.append(weakref.ref(request))
        return request

    def take(self, request: Request) -> Any:
        """Its next result, or None after the last."""
        self._work_until(lambda: bool(request.results) or request.done)
        if request.results:
            return request.results.popleft()
        if request.error:
            raise request.error
        return None

    def take_all(self, jobs: Iterable[Job]) -> list[Any]:
        """The one result of each. Only some are at work at a time, which leaves room for other callers."""
        waiting, results, working = enumerate(jobs), dict[int, Any](), dict[int, Request]()
        try:
            while True:
                more = itertools.islice(waiting, self._engine.company - len(working))
                working.update((at, self.submit(job)) for at, job in more)
                if not working:
                    return [results[at] for at in range(len(results))]
                self._work_until(lambda: any(request.done for request in working.values()))
                for at in [at for at, request in working.items() if request.done]:
                    try:
                        results[at] = self.take(working.pop(at))
                    except SlimTensorError as error:
                        raise type(error)(f"input {at}: {error}") from None
        finally:
            for request in working.values():
                request.done = True

    def _work_until(self, is_ready: Callable[[], bool]) -> None:
        while not is_ready():
            mine = False
            try:
                with self._changed:
                    while self._stepping and not is_ready():
                        self._changed.wait()
                    if is_ready():
                        return
                    self._stepping = mine = True
                    live = [request for each in self._requests if (request := each()) and not request.done]
                    self._requests = list(map(weakref.ref, live))
                self._step([request for request in live if len(request.results) < _MOST_AHEAD][:_MOST_REQUESTS])
            finally:
                if mine:
                    with self._changed:
                        self._stepping = False
                        self._changed.notify_all()

    def _step(self, requests: list[Request]) -> None:
        for request in requests:
            if request.need is None:
                request.advance(None)
        if encoding := [request for request in requests if type(request.need) is Encode]:
            self._apart_if_it_fails(self._encode, encoding)
        if reading := [request for request in requests if type(request.need) is list]:
            self._apart_if_it_fails(self._read, reading)

    def _apart_if_it_fails(self, work: Callable[[list[Request]], None], requests: list[Request]) -> None:
        """So that only the request which is the cause fails."""
        try:
            work(requests)
            return
        except Exception as error:
            if len(requests) == 1:
                requests[0].end(error)
                return
        for request in requests:
            self._apart_if_it_fails(work, [request])

    def _encode(self, requests: list[Request]) -> None:
        for request, past in zip(requests, self._engine.encode([each.need.source for each in requests]), strict=False):
            request.advance(past)

    def _read(self, requests: list[Request]) -> None:
        """Replies go on by a token. Prompts, which are one row each, share a budget, and the longer are cut short."""
        rows, taken, prompts = list[Row](), list[Request](), list[Request]()
        for request in requests:
            if len(request.need[0].ids) > 1:
                prompts.append(request)
            elif len(rows) + len(request.need) <= _MOST_ROWS:
                rows += request.need
                taken.append(request)
        budget = _PROMPT_TOKENS_BESIDE_REPLIES if rows else _PROMPT_TOKENS
        prompts = sorted(prompts[: budget // _LEAST_PART], key=lambda request: len(request.need[0].ids))
        for at, request in enumerate(prompts):
            past, ids = request.need[0]
            rows.append(Row(past, ids[: budget // (len(prompts) - at)]))
            budget -= len(rows[-1].ids)
        pasts, logits = self._engine.read(rows)
        end = 0
        for request in taken + prompts:
            start, end = end, end + len(request.need)
            if rest := request.need[0].ids[len(rows[start].ids) :]:
                request.need = [Row(pasts[start], rest)]
            else:
                request.advance((pasts[start:end], logits[start:end]))
