# Stand-ins for libcuda, libcudart, libcublas and libcufft. See docs/internals/simulator.md.
cmake_minimum_required(VERSION 3.22)
project(cudasim LANGUAGES CXX)

find_program(NVCC nvcc)
if(NVCC AND NOT CUDA_INCLUDE_DIR)  # it may be a wrapper, so ask it where it lives
  execute_process(COMMAND ${NVCC} --dryrun -x cu -c /dev/null ERROR_VARIABLE settings OUTPUT_QUIET)
  string(REGEX MATCH " TOP=([^\n]*)" settings "${settings}")
  set(toolkit ${CMAKE_MATCH_1}/include)
endif()
file(GLOB wheels "${VENV}/lib/python*/site-packages/nvidia/cu13/include")
find_path(CUDA_INCLUDE_DIR cuda_runtime_api.h HINTS ${toolkit} ${wheels} REQUIRED)
find_path(CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${CUDA_INCLUDE_DIR} ${wheels})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include_directories(SYSTEM ${CUDA_INCLUDE_DIR})
# No contraction: PTX says which operations are fused.
add_compile_options(-Wall -Wextra -O1 -ffp-contract=off -fno-math-errno -fno-semantic-interposition -fvisibility-inlines-hidden)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options(-march=x86-64-v3)
endif()
add_link_options("LINKER:-Bsymbolic,-z,nodelete,-z,defs")
set_source_files_properties(formats.cpp ptx/access.cpp ptx/collective.cpp ptx/comparison.cpp ptx/execute.cpp
  ptx/floating.cpp ptx/integer.cpp ptx/races.cpp PROPERTIES COMPILE_OPTIONS -O2)

function(stand_in name version)
  add_library(${name} SHARED ${ARGN})
  set_target_properties(${name} PROPERTIES SUFFIX .so.${version})
  if(NOT name STREQUAL cuda)
    target_link_libraries(${name} PRIVATE cuda)
  endif()
endfunction()

file(GLOB interpreter CONFIGURE_DEPENDS ptx/*.cpp)
stand_in(cuda 1 ${interpreter} capture.cpp control.cpp driver.cpp fault.cpp formats.cpp image.cpp launch.cpp memory.cpp
  state.cpp stream.cpp)
target_link_libraries(cuda PRIVATE ${CMAKE_DL_LIBS})
stand_in(cudart 13 runtime.cpp runtime_graphs.cpp runtime_launch.cpp runtime_memory.cpp)
target_link_options(cudart PRIVATE LINKER:--default-symver)  # what was linked to NVIDIA's asks for that version
find_path(CUFFT_INCLUDE_DIR cufft.h HINTS ${CUDA_INCLUDE_DIR} ${wheels} REQUIRED)
stand_in(cufft 12 cufft.cpp)
target_include_directories(cufft SYSTEM PRIVATE ${CUFFT_INCLUDE_DIR})
if(CUBLAS_INCLUDE_DIR)
  stand_in(cublas 13 cublas.cpp)
  stand_in(cublasLt 13 cublas_lt.cpp)
  target_include_directories(cublas SYSTEM PRIVATE ${CUBLAS_INCLUDE_DIR})
  target_include_directories(cublasLt SYSTEM PRIVATE ${CUBLAS_INCLUDE_DIR})
else()
  message(WARNING "No cublas_v2.h, so no stand-in for cuBLAS: install nvidia-cublas or set CUBLAS_INCLUDE_DIR")
endif()
