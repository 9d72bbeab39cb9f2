"""The slimtensor command. Each subcommand is a module with main(arguments), which returns the exit status."""

import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from slimtensor._cli.output import note
from slimtensor._cli.parser import make_parser
from slimtensor._ops.calling import load_library
from slimtensor.errors import SlimTensorError

_SIGNALLED = 128  # plus the signal's number, as shells report it


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename2 or error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, SlimTensorError) else f"{type(error).__name__}: {error}"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            for path in getattr(arguments, "library", ()):
                load_library(path)
            status = importlib.import_module(f"slimtensor._cli.{arguments.command}").main(arguments)
        sys.stdout.flush()
        return int(status)
    except KeyboardInterrupt:
        note("interrupted")
        return _SIGNALLED + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit
        return _SIGNALLED + signal.SIGPIPE
    except Exception as error:
        if os.environ.get("SLIMTENSOR_TRACEBACK"):
            raise
        note(f"error: {_message(error)}")
        return 1
