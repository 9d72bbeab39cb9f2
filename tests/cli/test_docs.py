"""The manual's samples run, and its links lead somewhere. test_examples.py runs those for the shell, C and C++."""

import re
import shlex

import pytest
from support.cases import ROOT
from support.gpu import DEVICES
from support.helpers import run_python
from support.manual import FENCE, PAGES, commands, name_of, provide_files, samples

from slimtensor._cli.parser import make_parser
from tools import reference


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page, "python")], ids=name_of)
def test_the_python_samples_of_a_page_run_in_order(page, tmp_path):
    code = "\n".join(samples(page, "python"))
    if re.search("cuda|cupy", code) and not DEVICES:
        pytest.skip("needs a GPU or the simulator")
    provide_files(code, tmp_path)
    (tmp_path / "sample.py").write_text(code)
    first = f"import os, runpy; os.chdir({str(tmp_path)!r})"
    if "import cupy" in code:  # torch cannot be imported once the simulator's CUDA runtime is loaded
        first += "; import torch" * ("import torch" in code) + "; import support.real_cupy"
    assert run_python("runpy.run_path('sample.py'); print('done')", first=first).endswith("done")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_sample_is_in_a_language_that_is_tested(page):
    assert {language for language, _ in FENCE.findall(page.read_text())} <= {
        "python",
        "sh",
        "c",
        "cpp",
        "cmake",
        "text",
    }


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_commands_that_are_not_run_name_what_exists(page):
    makefiles = (ROOT / "Makefile").read_text() + (ROOT / "tools/shipping.mk").read_text()
    for line in [*commands(page, run=False), *re.findall(r"`(make [^`]+)`", page.read_text())]:
        program, *words = (word for word in shlex.split(line, comments=True) if not re.match(r"[A-Z_]+=", word))
        if program == "make":
            assert all(re.search(rf"^{target}:", makefiles, re.MULTILINE) for target in words), line
        elif program == "pip":
            extras = re.findall(r"\[(\w+)\]", line)
            assert all(f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text() for extra in extras), line
        elif program == "slimtensor":
            make_parser().parse_args(words)
        elif program == "python":
            path = ROOT / (words[2] if words[1] == "pytest" else words[1].replace(".", "/"))
            assert path.exists() or path.with_suffix(".py").exists(), line
        else:
            assert line.startswith("sudo apt install "), f"no test knows this command: {line}"


def leads_somewhere(path, anchor):
    if not path.exists() or not anchor:
        return path.exists()
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text()), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    prose = re.sub(r"`[^`\n]+`", "code", FENCE.sub("", page.read_text()))
    links = re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose)
    assert [link for link in links if not leads_somewhere(page.parent / (link[0] or page.name), link[1])] == []


def test_the_reference_is_current_and_every_public_name_has_a_docstring():
    assert reference.page() == (ROOT / "docs/reference.md").read_text(), "run python -m tools.reference --write"
    names = [member for _, member in reference.public()]
    members = [each for name in names if name.is_class for each in name.members.values() if each.name[0] != "_"]
    names += [each for each in members if each.is_function or "property" in each.labels]
    assert [name.path for name in names if not name.docstring] == []
