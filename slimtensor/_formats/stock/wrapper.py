"""Finds the parts of a package's wrapper.cpp."""

import codecs
import re

from slimtensor._core import pytree
from slimtensor._runner.call_spec import CallSpec
from slimtensor.errors import FormatError, UnsupportedError

WAY_OUT = "export it with slimtensor.export(), which records that"
_ARM_EXTENSIONS = "SVE", "SVE2", "BF16", "I8MM", "DOTPROD", "FP16FML", "SHA3"
_MINIMAL = "AOTInductorModel::run_impl_minimal_arrayref_interface<"


def _without_array_refs(body: str) -> str:
    """The code of a model that keeps buffers on the stack, in the words of one that does not."""
    assignment = re.compile(r"auto\* (\w+) = get_data_ptr_wrapper\((\w+)\);")
    pointers = dict(assignment.findall(body))
    body = re.sub(
        r"\bvar_\d+\b",
        lambda name: f"{pointers[name[0]]}.data_ptr()" if name[0] in pointers else name[0],
        assignment.sub("", body),
    )
    body = re.sub(r"borrow_arrayref_tensor_as_tensor\((\w+)\)", r"\1", re.sub(r"assert_numel\(.*", "", body))
    return re.sub(r"std::get<(\d+)>\(inputs\)", r"std::move(inputs[\1])", body)


class Wrapper:
    def __init__(self, text: str) -> None:
        self.text = text
        self.constructor = self.section("AOTInductorModel::AOTInductorModel(", "\n}")
        minimal = _MINIMAL in text
        self.body = self.section(
            _MINIMAL if minimal else "void AOTInductorModel::run_impl(", "// AOTInductorModel::run_impl"
        )
        if "get_data_ptr_wrapper(" in self.body or minimal:
            self.body = _without_array_refs(self.body)
        self.input_names: list[str] = re.findall(r'inputs_info_\[\d+\]\.name = "(\w+)"', self.constructor)
        self.weight_names: list[str] = re.findall(r'\]\.name = "(\w+)";\s*constants_info_\[\d+\]\.d', self.constructor)
        counts = re.search(
            r"AOTInductorModelBase\((\d+),\s*(\d+),\s*(\d+),\s*device_str,\s*std::move\(cubin_dir\)(,\s*(true|false))?\)",
            self.constructor,
        )
        if not counts or (int(counts[1]), int(counts[3])) != (len(self.input_names), len(self.weight_names)):
            raise UnsupportedError(
                "the constructor in its wrapper.cpp is not understood; export it with torch 2.9 to 2.16"
            )
        self.outputs = int(counts[2])
        self.holds_weights = counts[5] != "false"  # in the library, or appended to it

    def section(self, start: str, end: str) -> str:
        first = self.text.find(start)
        last = self.text.find(end, first)
        if first < 0 or last < 0:
            raise FormatError(f"its wrapper.cpp has no {start!r}: it is damaged, or from a torch before 2.9")
        return self.text[first:last]

    def kernel_parameters(self) -> dict[str, list[str]]:
        """The names of the parameters of each function that launches a Triton kernel."""
        functions = re.findall(r" void (call_\w+)\(\n([^)]*)\)", self.text)
        return {name: re.findall(r"(\w+),\n", parameters) for name, parameters in functions}

    def _command(self) -> str:
        return self.text[self.text.rfind("// Compile cmd") :]

    def march(self) -> str | None:
        found = re.search(r" -march=(\S+)", self._command())
        return found[1] if found else None

    def cpu_features(self, recorded: str | None) -> list[str]:
        """The vector instructions in the metadata or else the compile command, and any level that that names."""
        command = self._command()
        if recorded is None:
            recorded = " ".join(re.findall(r"-D ?CPU_CAPABILITY_(AVX\w+|NEON)", command)[:1])
        # The metadata says ASIMD for SVE too, whose code is right only for the length of vector that it was given.
        arm = [f"SVE{bits}" for bits in re.findall(r" -msve-vector-bits=(\d+)", command)]
        for flags in re.findall(r" -march=armv[^+\s]+\+(\S+)", command):
            arm += [name for name in flags.upper().split("+") if name in _ARM_EXTENSIONS]
        levels = re.findall(r"^x86-64-v\d$", self.march() or "")
        return re.findall(r"\b(?!INVALID)[A-Z]\w+", recorded) + levels + list(dict.fromkeys(arm))

    def _spec(self, name: str) -> pytree.Tree:
        found = re.search(rf'{name} = (?:R"\((.*)\)"|"(.*)");', self.constructor)
        if not found:
            raise FormatError(f"its wrapper.cpp has no {name}")
        return pytree.parse(found[1] or codecs.decode(found[2] or "", "unicode_escape", "replace"))

    def call_spec(self) -> CallSpec:
        arguments = self._spec("in_spec_")
        if len(arguments.children) != 2 or arguments.count_leaves() < len(self.input_names):
            raise FormatError("its call spec does not match its inputs")
        # Inputs are numbered by their place among the leaves, after the weights.
        numbers = [int(found[1]) for name in self.input_names if (found := re.fullmatch(r"arg(\d{1,9})_1", name))]
        positions = [number - numbers[0] for number in numbers]
        in_order = positions == sorted(set(positions)) and max(positions, default=-1) < arguments.count_leaves()
        args, kwargs = arguments.children
        if len(positions) == len(self.input_names) and in_order:
            weights = len(re.findall(r'::(?:Parameter|Buffer)\);[^"]*original_fqn = "(?!_frozen)', self.constructor))
            return CallSpec(args, kwargs, self._spec("out_spec_"), positions, max(min(numbers, default=0) - weights, 0))
        if arguments.count_leaves() != len(self.input_names):
            raise UnsupportedError(f"it does not show which of its arguments are tensors; {WAY_OUT}")
        return CallSpec(args, kwargs, self._spec("out_spec_"), range(len(self.input_names)))
