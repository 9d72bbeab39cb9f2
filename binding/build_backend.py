"""scikit-build-core's backend, with NVIDIA's compiler among the build requirements where the system has none."""

from typing import Any

import nvcc
from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403


def _compiler() -> list[str]:
    return [] if nvcc.on_path() else nvcc.WHEELS


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return [*build.get_requires_for_build_wheel(config_settings), *_compiler()]


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return [*build.get_requires_for_build_editable(config_settings), *_compiler()]
