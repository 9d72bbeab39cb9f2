"""The exceptions that slimtensor raises."""


class SlimTensorError(Exception):
    """The base class of slimtensor's exceptions."""


class InputError(SlimTensorError, ValueError):
    """An argument is wrong."""


class FormatError(SlimTensorError):
    """A file is damaged, or is not of a kind that can be run."""


class UnsupportedError(SlimTensorError):
    """A sound file or request needs something that slimtensor or this machine lacks."""


class DeviceError(SlimTensorError):
    """A device is missing or has failed."""


class OutOfMemoryError(SlimTensorError, MemoryError):
    """An allocation failed, also after the cache was released. The library is still usable."""


class RunError(SlimTensorError):
    """A model failed while it ran, or can no longer be run."""
