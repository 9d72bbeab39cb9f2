cmake_minimum_required(VERSION 3.22)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(slimtensor VERSION ${version} LANGUAGES C CXX)

option(SLIM_PYTHON "Build the Python binding" ON)
option(SLIM_TESTS "Build the programs of tests/shims/native" OFF)
set(SLIM_BUILT "" CACHE PATH "Build nothing, and install what this other build folder has made")
set(SLIM_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(SLIM_BUILT)
  install(SCRIPT ${SLIM_BUILT}/cmake_install.cmake)
  return()
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -fno-plt -fno-math-errno -fno-semantic-interposition -ffunction-sections)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  # As on x86: char is signed, and only the vector kernels fuse a product with a sum. The notes are about old GCCs.
  add_compile_options(-fsigned-char -ffp-contract=off -Wno-psabi)
endif()
if(SLIM_SANITIZE)
  add_compile_options(-fsanitize=${SLIM_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${SLIM_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(Python COMPONENTS Interpreter REQUIRED)

# The operators' entry points and header come from their table.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(GLOB table CONFIGURE_DEPENDS shims/operators.txt tools/*operators.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${table})
execute_process(COMMAND ${Python_EXECUTABLE} -B -m tools.generate_operators ${generated}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)

# Sets `variable` to the folder that has `header`: one of the system's, or `folder` in an installed Python package.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
function(find_header variable header folder)
  find_path(header_folder ${header} HINTS ${python_path} PATH_SUFFIXES ${folder} NO_CACHE REQUIRED)
  set(${variable} ${header_folder} PARENT_SCOPE)
endfunction()
find_header(dlpack_folder dlpack/dlpack.h tvm_ffi/include)
find_header(eigen_folder unsupported/Eigen/FFT "cmeel.prefix/include/eigen3;eigen3")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS shims/*.cpp)
list(FILTER sources EXCLUDE REGEX "/shims/cpu/isa/")
# These only pass arguments on or arrange calls of other kernels, so their size counts for more than their speed.
set(arranging_files "/shims/(composite/|core/blocked|core/ops/(elementwise|indexing|shaping)|runner/manifest/description)")
set(arranging ${sources})
list(FILTER arranging INCLUDE REGEX ${arranging_files})
list(FILTER sources EXCLUDE REGEX ${arranging_files})
add_library(slimtensor_arranging OBJECT ${arranging} ${generated}/operators.cpp)
target_compile_options(slimtensor_arranging PRIVATE $<$<CONFIG:Release>:-Os>)
add_library(slimtensor SHARED ${sources} $<TARGET_OBJECTS:slimtensor_arranging>)
foreach(target slimtensor slimtensor_arranging)
  target_include_directories(${target} PUBLIC shims/include ${generated}/include PRIVATE . shims ${generated})
  # A third of a file's time went to reading these. The option lets ccache see which headers a compilation used.
  # With a precompiled header, GCC 12 crashes under sanitizers and misreads arm_sve.h.
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT SLIM_SANITIZE)
    target_precompile_headers(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:CXX>:${PROJECT_SOURCE_DIR}/shims/core/precompiled.h>")
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fpch-preprocess>)
  endif()
endforeach()
target_include_directories(slimtensor SYSTEM PRIVATE ${dlpack_folder})
# Only these two read Eigen. As in libtorch, a complex product does not go out of its way to recover infinities.
set_source_files_properties(shims/cpu/ops/fft.cpp shims/cpu/ops/lu.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_DEFINITIONS "EIGEN_MPL2_ONLY;EIGEN_NO_DEBUG" COMPILE_OPTIONS "-isystem${eigen_folder};-fcx-fortran-rules")
target_compile_definitions(slimtensor PRIVATE SLIM_VERSION="${PROJECT_VERSION}")
target_link_libraries(slimtensor PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# -Bsymbolic: our calls to our own shims must not reach a libtorch that is global in the process.
set(wrapped_guards "LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort")  # core/mutex.h
# nodelete: thread-exit and fork handlers point into the library.
target_link_options(slimtensor PRIVATE
  ${wrapped_guards}
  "LINKER:-Bsymbolic,--no-undefined,--gc-sections,-z,nodelete,--version-script=${PROJECT_SOURCE_DIR}/shims/exports.map")
include(shims/cpu/kernels.cmake)
include(cuda/cuda.cmake)

# The install prefix is the Python package's folder.
install(TARGETS slimtensor LIBRARY DESTINATION lib)
install(DIRECTORY shims/include/ ${generated}/include/ DESTINATION include)
if(SLIM_TESTS)
  add_subdirectory(tests/shims/native)
endif()
include(CMakePackageConfigHelpers)
write_basic_package_version_file(slimtensor-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES shims/slimtensor-config.cmake ${PROJECT_BINARY_DIR}/slimtensor-config-version.cmake
  DESTINATION lib/cmake/slimtensor)
if(SLIM_PYTHON)
  add_subdirectory(binding)
endif()
