"""A depthwise convolution and its neighbours are marked, so that the runtime can take them together by strips of rows.

It may then put a marked convolution off until the next one, and never write its result. So only that one may read the
result, and the input must stay as it is. Both show only once Inductor has lowered the graph. The mark stands in the
argument for GELU's algorithm, which libtorch and earlier releases overlook for any other activation.
"""

import collections
from typing import Any

from torch._inductor import ir, mkldnn_ir
from torch._inductor.dependencies import StarDep

_MARK = "chained"
_CONVOLUTIONS = mkldnn_ir.ConvolutionUnary, mkldnn_ir.ConvolutionBinary, mkldnn_ir.ConvolutionBinaryInplace


def _is_depthwise(node: Any) -> bool:
    return isinstance(node, mkldnn_ir.ConvolutionUnary) and node.inputs[1].get_size()[1] == 1


def _reads_as_image(convolution: Any, name: str) -> bool:
    places = [at for at, operand in enumerate(convolution.inputs) if operand.get_name() == name]
    return places == [int(isinstance(convolution, mkldnn_ir.ConvolutionBinaryInplace))]


def _owns_memory(buffer: Any) -> bool:
    """An input, a view and a part of a concatenation do not. Another operator's result may be a view."""
    if isinstance(buffer, ir.MultiOutput):
        return isinstance(buffer.inputs[0], _CONVOLUTIONS)
    own = isinstance(buffer, (ir.ComputedBuffer, ir.ConcatKernel, *_CONVOLUTIONS))
    return own and not buffer.get_inputs_that_alias_output()


def mark_chains(graph: Any, scheduled: list[Any]) -> None:
    """The runtime sees what other convolutions overwrite, but not what anything else does."""
    nodes = [each.node for each in scheduled]
    others = (node for node in nodes if not isinstance(node, _CONVOLUTIONS))
    if not any(map(_is_depthwise, nodes)) or any(
        output.get_mutation_names() for node in others for output in node.get_outputs()
    ):
        return
    readers = collections.defaultdict[str, list[Any]](list)
    for node in nodes:
        for name in {read.name for read in node.get_read_writes().reads}:
            readers[name].append(node)
    steps, needed = {id(each.node): each for each in scheduled}, dict[int, list[str]]()
    for node in nodes:
        if not isinstance(node, mkldnn_ir.ConvolutionUnary) or node.constant_args[-3] == "gelu":
            continue
        result, source = (getattr(node, "outputs", None) or [node])[0].get_name(), node.inputs[0].get_name()
        if len(readers[result]) != 1 or result in graph.get_output_names():
            continue
        (reader,) = readers[result]
        # A kernel that reads the source may write its own result over it.
        convolved = all(isinstance(each, _CONVOLUTIONS) for each in (reader, *readers[source]))
        suits = convolved and _is_depthwise(node) != _is_depthwise(reader) and _reads_as_image(reader, result)
        if suits and _owns_memory(graph.name_to_buffer.get(source)):
            node.constant_args = [*node.constant_args[:-1], _MARK]
            # As if the reader read it too, so that its memory is not reused before then.
            needed[id(reader)] = [source, *(needed.get(id(node), []) if _is_depthwise(node) else [])]
            for name in needed[id(reader)]:
                steps[id(reader)].add_fake_dep(StarDep(name))
