# The two extension modules of the Python package. Both use Python's stable ABI, so one wheel serves 3.10 and later.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/shims/include/slimtensor/*.h)
list(APPEND headers ${generated}/include/slimtensor/ops.h)
add_custom_command(OUTPUT cffi.c
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/make_cffi.py ${CMAKE_C_COMPILER} cffi.c ${headers}
  DEPENDS make_cffi.py ${headers})

function(add_extension name)
  add_library(${name} MODULE ${ARGN})
  target_compile_definitions(${name} PRIVATE Py_LIMITED_API=0x030A0000)
  target_link_libraries(${name} PRIVATE Python::Module slimtensor ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX .abi3.so INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS ${name} LIBRARY DESTINATION .)
endfunction()

add_extension(_cffi ${CMAKE_CURRENT_BINARY_DIR}/cffi.c)
target_compile_options(_cffi PRIVATE -O1 -w)
add_extension(_glue glue.c arrays.c tensors.c)
