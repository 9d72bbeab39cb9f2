"""Which sources clang-tidy reads again."""

from pathlib import Path

from tools.changed_sources import to_check


def test_changed_sources_and_one_user_of_each_changed_header(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    sources = ["shims/core/error.cpp", "shims/core/scalar.cpp"]
    assert to_check({"README.md"}, sources) == []
    assert to_check({"shims/core/error.cpp"}, sources) == sources[:1]
    assert to_check({"shims/core/scalar.h"}, sources) == sources[1:]
    assert to_check({".clang-tidy"}, sources) == sources
