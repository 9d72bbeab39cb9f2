"""The command's options."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import slimtensor
from slimtensor._cli.output import note
from slimtensor._runner.options import PRECISIONS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"error: {message} (see `{self.prog} --help`)")
        self.exit(2)


class _Subparser(_Parser):
    """Takes options between the positional arguments too."""

    _inside = False

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        if self._inside:
            return super().parse_known_args(args, namespace)
        self._inside = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._inside = False


def _at_least(kind: Callable[[str], float], least: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"expected a number of at least {least}, got {text}")
        return kind(text)

    return number


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, got {text!r}")
    return name, int(value)


def _bound(text: str) -> tuple[str, tuple[int, int | None]]:
    found = re.fullmatch(r"(.+)=(\d+):(\d*)", text)
    if not found:
        raise argparse.ArgumentTypeError(f"expected NAME=LEAST:MOST or NAME=LEAST:, got {text!r}")
    return found[1], (int(found[2]), int(found[3]) if found[3] else None)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="slimtensor", description="Inspect, run and ship AOTInductor models with no PyTorch.")
    parser.add_argument("--version", action="version", version=f"slimtensor {slimtensor.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", parser_class=_Subparser)

    def load_options(sub: argparse.ArgumentParser) -> None:
        repeated: dict[str, Any] = {"action": "append", "default": []}
        meaning = "of a dynamic size, or of INPUT[AXIS], in place of the recorded ones; repeatable"
        sub.add_argument("--bounds", type=_bound, metavar="NAME=LEAST:MOST", help=meaning, **repeated)
        sub.add_argument("--precision", choices=PRECISIONS, help="how to hold the weights of products and convolutions")
        sub.add_argument("--keep-float", metavar="PATTERN", help="weights that it leaves alone; repeatable", **repeated)
        sub.add_argument("--own-state", action="store_true", help="take the model alone, though it shares state")

    def command(name: str, summary: str, takes_file: bool = True, runs: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.add_argument("--json", action="store_true", help="report as JSON")
        if takes_file:
            sub.add_argument("file", metavar="FILE", help="a .pt2, a file of ExecuTorch's, or an unpacked folder")
            sub.add_argument("--name", help="the model of a .pt2, or the method of a .pte")
            sub.add_argument("--device", help="such as cuda:1")
            sub.add_argument("--weights", action="append", metavar="FILE", help="a .safetensors or .ptd; repeatable")
            sub.add_argument(
                "--library",
                action="append",
                default=[],
                metavar="FILE",
                help="of kernels, loaded and so run first; repeatable",
            )
        if runs:
            sub.add_argument(
                "inputs", nargs="*", metavar="INPUT", help=".npy, .npz or .safetensors; FILE:NAME picks one"
            )
            sub.add_argument("--threads", type=_at_least(int, 1), help="of the CPU")
            sub.add_argument("--cuda-graphs", action="store_true", help="replay warm calls as CUDA graphs")
            load_options(sub)
        return sub

    export = command("export", "compile a transformers model, which needs slimtensor[hf]", takes_file=False)
    export.add_argument("model", metavar="MODEL", help="a name on the Hugging Face Hub, or a local folder")
    export.add_argument("folder", metavar="FOLDER", help="for model.pt2, and the tokenizer's or processor's files")
    export.add_argument("--task", help="such as embeddings; by default it is found from the model")
    export.add_argument("--capacity", type=int, default=2048, help="the most tokens of a conversation")
    export.add_argument("--device", help="such as cuda; the CPU by default")
    export.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], help="float32 by default")
    export.add_argument("--cpu", default="x86-64-v3", help="the oldest processor to run on, or native")
    export.add_argument("--no-check", dest="check", action="store_false", help="do not compare it with transformers")
    command("inspect", "say what a file holds and whether it can run here, running none of its code")
    run = command("run", "run a model on arrays from files", runs=True)
    run.add_argument(
        "-o", "--output", metavar="FILE", help="an .npz for output_0, output_1, ...; or an .npy for the only one"
    )
    verify = command("verify", "compare a model's results with a .bpte's cases, or with arrays from files", runs=True)
    verify.add_argument("--expected", metavar="FILE", help="the outputs, if no INPUT has arrays named output...")
    for tolerance in "--rtol", "--atol":
        verify.add_argument(tolerance, type=_at_least(float, 0), help="by default, one that suits each dtype")
    bench = command("bench", "time a model and each of its operators, by default on made-up inputs", runs=True)
    bench.add_argument("--seconds", type=_at_least(float, 0), default=2.0, help="for how long to time it (2)")
    bench.add_argument("--runs", type=_at_least(int, 1), help="time this many calls instead")
    bench.add_argument("--size", type=_size, action="append", default=[], metavar="NAME=N", help="a dynamic size")
    bench.add_argument("--trace", metavar="FILE", help="write each call of an operator as JSON, for Perfetto")
    unpack = command("unpack", "make a relocatable folder that C programs and load() open")
    unpack.add_argument("folder", metavar="DIR", help="which must be new or empty")
    load_options(unpack)
    unpack.add_argument("--all", action="store_true", help="every model of the file, sharing what they share there")
    config = command("config", "print what a C or C++ build needs", takes_file=False)
    for option, meaning in ("cflags", "compiler flags"), ("ldflags", "linker flags"), ("cmakedir", "slimtensor_DIR"):
        config.add_argument(f"--{option}", dest="wanted", action="append_const", const=option, help=meaning)
    doctor = command("doctor", "report the CPU path, threads and CUDA libraries", takes_file=False)
    doctor.add_argument("--check", action="store_true", help="compare every CUDA operator and copy with the CPU's")
    return parser
