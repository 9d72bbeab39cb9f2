"""The manual's Python samples run, and its links lead somewhere."""

import importlib.util
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
from support.cases import basic, cuda, pte
from support.gpu import DEVICES
from support.helpers import run_python

from tools import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if samples(page) and page.stem != "reference"], ids=lambda page: page.name
)
def test_the_samples_of_a_page_run_in_order(page, tmp_path):
    code = "\n".join(samples(page))
    if "cuda" in code and len(DEVICES) < 2:
        pytest.skip("needs the simulator")
    for name, path in files().items():
        if f'"{name}"' in code:
            shutil.copy(path(), tmp_path / name)
    if '"torchvision/' in code:
        (tmp_path / "torchvision").symlink_to(Path(importlib.util.find_spec("torchvision").origin).parent)
    first = f"import os; os.chdir({str(tmp_path)!r})" + "; import support.real_cupy" * ("import cupy" in code)
    assert run_python(f"{code}\nprint('done')", first=first).endswith("done")


def files():
    """What the samples load, by the name that they use."""
    found = {"mlp.pt2": lambda: basic.mlp.path, "cuda_mlp.pt2": lambda: cuda.mlp.path}
    for suffix in ("pte", "ptd", "bpte"):
        found[f"model.{suffix}"] = partial(pte.sample, f"aoti.{suffix}")
        found[f"cuda.{suffix}"] = partial(pte.sample, f"cuda.{suffix}")
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"`[^`\n]+`", "code", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_is_current_and_every_public_name_has_a_docstring():
    assert reference.page() == (ROOT / "docs/reference.md").read_text(), "run python -m tools.reference --write"
    names = [member for _, member in reference.public()]
    members = [each for name in names if name.is_class for each in name.members.values() if each.name[0] != "_"]
    names += [each for each in members if each.is_function or "property" in each.labels]
    assert [name.path for name in names if not name.docstring] == []
