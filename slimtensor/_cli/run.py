"""slimtensor run."""

from argparse import Namespace

import numpy as np

from slimtensor._cli import arrays
from slimtensor._cli.output import Report, show, table, tensor_text
from slimtensor._cli.running import arrays_for, load_model


def _lines(report: Report) -> list[str]:
    return table([(output["name"], tensor_text(output)) for output in report["outputs"]])


def main(arguments: Namespace) -> int:
    files = list(map(arrays.read, arguments.inputs))
    with load_model(arguments) as model:
        results = {
            f"output_{at}": np.asarray(result) for at, result in enumerate(model.run(arrays_for(model.inputs, files)))
        }
    if arguments.output:
        arrays.write(arguments.output, results)
    outputs = [{"name": name, "dtype": array.dtype.name, "shape": array.shape} for name, array in results.items()]
    show({"file": arguments.output, "outputs": outputs}, arguments.json, _lines)
    return 0
