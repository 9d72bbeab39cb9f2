"""python tests/zoo.py [NAME...]: export the smallest model of each of torchvision's families, and compare it.

The families are those for classifying and segmenting images. The weights are random, so nothing is downloaded.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from support.differential import disagreements, enlivened
from torchvision import models

import slimtensor as st


def smallest():
    families = {}
    for name in [*models.list_models(models), *models.list_models(models.segmentation)]:
        size = models.get_model_weights(name).DEFAULT.meta["num_params"]
        families.setdefault(models.get_model_builder(name).__module__, []).append((size, name))
    return [name for _, name in sorted(map(min, families.values()))]


def problems_of(name):
    torch.manual_seed(0)
    options = {"weights_backbone": None} if name in models.list_models(models.segmentation) else {}
    options |= {"init_weights": False, "aux_logits": False} if name in ("googlenet", "inception_v3") else {}
    x = torch.randn(1, 3, *[299 if name == "inception_v3" else 224] * 2)
    module = enlivened(models.get_model(name, **options), x)
    with tempfile.TemporaryDirectory() as folder:
        try:
            return list(disagreements(module, (x,), st.export(module, (x,), f"{folder}/{name}.pt2")))
        except st.SlimTensorError as error:
            return [str(error)]


def main(names):
    failed = 0
    for name in names:
        start = time.monotonic()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:  # so that each gives its memory back
            problems = pool.submit(problems_of, name).result()
        print(f"{name}: {'; '.join(problems) or 'ok'} ({time.monotonic() - start:.0f} s)", flush=True)
        failed += bool(problems)
    print(f"{len(names) - failed} of {len(names)} agree with eager mode")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or smallest()))
