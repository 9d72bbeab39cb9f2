"""slimtensor export."""

import os
import warnings
from argparse import Namespace

from slimtensor import hf
from slimtensor._cli.output import note, show, size_text, table


def main(arguments: Namespace) -> int:
    warnings.simplefilter("ignore", FutureWarning)  # torch's use of its own deprecated functions
    options = {name: getattr(arguments, name) for name in ("task", "capacity", "device", "dtype", "cpu", "check")}
    folder = hf.export(arguments.model, arguments.folder, progress=note, **options)
    sizes = {name: os.path.getsize(os.path.join(folder, name)) for name in sorted(os.listdir(folder))}
    rows = [(name, size_text(size)) for name, size in sizes.items()]
    show({"folder": folder, "files": sizes}, arguments.json, lambda _: [folder, *table(rows, "  ")])
    return 0
