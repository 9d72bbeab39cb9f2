"""Does on import what every export would do first. support.cases.prepare forks its workers from there."""

import importlib
import logging

logging.disable(logging.WARNING)  # torch says on import that it finds no GPU
export = importlib.import_module("support.cases.export")
logging.disable(logging.NOTSET)
for name in "compile_fx", "codegen.cpp", "codegen.cpp_wrapper_cpu", "codegen.cpp_wrapper_gpu", "fx_passes.post_grad":
    importlib.import_module(f"torch._inductor.{name}")
export.valid_vec_isa_list()
