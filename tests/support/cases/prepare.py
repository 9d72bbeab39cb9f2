"""python -m support.cases.prepare [JOBS [MODULE...]]: export the packages that the cache lacks, several at a time.

One long-lived process imports torch and its compiler. Each export is a fork of it, so it starts at once and leaves no
state behind for the next. With a GPU each starts afresh, as those imports ask for CUDA, which a fork then cannot use.
"""

import importlib
import multiprocessing
import os
import pkgutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch

from support.cases import case, pte


def missing(chosen):
    """By name: the exporter's module, and its arguments."""
    sources = [found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)])]
    holding = [name for name in sources if "\n@case\n" in Path(__file__).with_name(f"{name}.py").read_text()]
    modules = map(importlib.import_module, chosen or [f"support.cases.{name}" for name in holding])
    cases = {value for module in modules for value in vars(module).values() if isinstance(value, case)}
    work = {
        f"pte.{group}": ("support.cases.pte_export", group, pte.place(group)) for group in ("cpu", "cuda") if not chosen
    }
    for each in sorted(cases, key=lambda each: each.place):
        module = each.make.__module__
        work[f"{module.rpartition('.')[2]}.{each.__name__}"] = each.exporter, module, each.__name__, each.place
    return {name: job for name, job in work.items() if not job[-1].exists()}


def export(named_job):
    """Returns its name, its seconds, and what it printed if it failed."""
    name, (exporter, *arguments, path) = named_job
    start = time.monotonic()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        try:
            importlib.import_module(exporter).main(*arguments, str(path))
        except Exception:
            log.seek(0)
            return name, 0, log.read() + traceback.format_exc()
    return name, time.monotonic() - start, None


def main(jobs="1", *chosen):
    if not (work := missing(chosen)):
        return
    print(f"==> Exporting {len(work)} test packages (once)", flush=True)
    context, failures = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "forkserver"), []
    context.set_forkserver_preload(["support.cases.warm"])
    with context.Pool(int(jobs), maxtasksperchild=1) as pool:
        for number, (name, seconds, failure) in enumerate(pool.imap_unordered(export, work.items()), 1):
            print(f"    {number} of {len(work)}: {name}, {failure or f'{seconds:.0f} s'}", flush=True)
            failures += [name] * bool(failure)
    if failures:
        sys.exit(f"Could not export {', '.join(failures)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
