"""The manual's pages and their samples, with small models that stand in for the files that those name."""

import importlib.util
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import numpy as np

from support.cases import ROOT, basic, chat, cuda, pte

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
X = np.eye(1, 128, dtype=np.float32).reshape(8, 16)
# Other commands build, install, download or run the tests, so they are only checked.
_RUN = re.compile(r"(slimtensor (?!export)|cc |c\+\+ |cmake )")


def name_of(page):
    return str(page.relative_to(ROOT))


def samples(page, language):
    """The reference has signatures, which are not samples."""
    found = [] if page.stem == "reference" else FENCE.findall(page.read_text())
    return [code for kind, code in found if kind == language]


def commands(page, run):
    """The lines of its shell samples that a test can run, or the others."""
    lines = "".join(samples(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if shlex.split(line, comments=True) and run == bool(_RUN.match(line))]


def _chat_folder(target):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(chat.SIZES["vocab_size"])}, "0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template="{{ messages[0].content }}")
    tokenizer.save_pretrained(chat.folder_of(chat.llama, target))


def _torchvision(target):
    target.symlink_to(Path(importlib.util.find_spec("torchvision").origin).parent)


def _copy(source, target):
    shutil.copy(source(), target)


def provide_files(code, folder):
    """Puts into the folder each file that the code names."""
    makers = {"chat": _chat_folder, "torchvision": _torchvision, "x.npy": lambda target: np.save(target, X)}
    for name, case in {"net": basic.mlp, "mlp": basic.mlp, "cuda_mlp": cuda.mlp}.items():
        makers[f"{name}.pt2"] = partial(_copy, partial(getattr, case, "path"))
    for name, sample in ("model", "aoti"), ("cuda", "cuda"):
        for suffix in "pte", "ptd", "bpte":
            makers[f"{name}.{suffix}"] = partial(_copy, partial(pte.sample, f"{sample}.{suffix}"))
    for name in makers.keys() & re.findall(r"[\w.]+", re.sub("#.*", "", code)):
        makers[name](folder / name)
