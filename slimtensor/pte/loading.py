"""load_methods()."""

from slimtensor._core import files
from slimtensor._runner.options import Options
from slimtensor.model import Model, make_models
from slimtensor.pte.parts import Program
from slimtensor.pte.program import PTEFile


def load_methods(source: files.Source | PTEFile, *, weights: object = None, device: object = None) -> dict[str, Model]:
    """All methods by name, with one copy of the weights and state that they share. This runs code from the file.

    One that slimtensor cannot run is left out, with a warning.
    """
    with Program(files.settled(source), weights, device) as program:
        return make_models(program, program.runnable(), Options(program.device))
