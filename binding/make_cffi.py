"""make_cffi.py COMPILER OUTPUT HEADER...: write the C source of the cffi module from the public headers."""

import contextlib
import io
import re
import subprocess
import sys
from pathlib import Path

import cffi

# A libtorch that is global in the process defines the same shims, and the dynamic linker would prefer them.
# So the module calls each one through a pointer that it looks up in our library alone.
LOOK_UP = """
__attribute__((constructor)) static void find_shims(void) {
  Dl_info info;
  dladdr((void*)&slim_last_error, &info);
  void* library = dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  %s
}
"""
# The Python functions that the library calls.
CALLBACKS = """
extern "Python" const char* find_library(const char* name);
extern "Python" const char* neighbours_stream(int32_t device_index, void** stream);
extern "Python" bool free_neighbours_memory(int32_t device_index);
extern "Python" AOTITorchError run_kernel(void* kernel, const char* name, const SlimValue* arguments, size_t count,
                                          SlimKernelResults* results);
extern "Python" bool show_warning(const char* message);
extern "Python" void collect_name(void* list, const char* name);
extern "Python" void collect_file(void* list, const char* path, const char* needed_as);
extern "Python" void collect_import(void* dict, const char* shim, bool built_in, bool is_operator);
extern "Python" void collect_call(void* list, const SlimTimedCall* call);
extern "Python" void collect_time(void* dict, const char* shim, int64_t calls, int64_t nanoseconds);
"""


def declarations(compiler: str, includes: str, folders: set[Path]) -> str:
    command = [compiler, "-E", "-P", "-xc", "-DSLIM_CFFI", *(f"-I{folder}" for folder in folders), "-"]
    return subprocess.run(command, input=includes, stdout=subprocess.PIPE, text=True, check=True).stdout


def main(compiler: str, output: str, *headers: str) -> None:
    includes = "".join(f"#include <slimtensor/{Path(header).name}>\n" for header in sorted(headers))
    cdef = declarations(compiler, includes, {Path(header).parents[1] for header in headers})
    shims = sorted(set(re.findall(r"\b(aoti_torch_\w+)\s*\(", cdef)))
    source = "#include <dlfcn.h>\n" + includes
    source += "".join(f"static __typeof__({name})* own_{name};\n#define {name} (*own_{name})\n" for name in shims)
    source += LOOK_UP % "\n  ".join(f'own_{name} = dlsym(library, "{name}");' for name in shims)
    builder = cffi.FFI()
    builder.cdef(cdef + CALLBACKS)
    builder.set_source("slimtensor._cffi", source)
    with contextlib.redirect_stdout(io.StringIO()):
        builder.emit_c_code(output)
    Path(output).touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
