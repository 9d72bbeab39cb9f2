# Compiles cpu/isa/ once per instruction set; cpu/kernels.cpp and cpu/backends.cpp pick one at run time.
function(slim_add_isa name tables)
  set(target slimtensor_${name})
  list(TRANSFORM tables PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/isa/)
  add_library(${target} OBJECT ${tables})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/..)
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_compile_definitions(${target} PRIVATE SLIM_ISA=${name})
  target_compile_options(${target} PRIVATE -O3 -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=fast -fno-exceptions ${ARGN})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION OFF)
  target_sources(slimtensor PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

set(integers backends/exact.cpp backends/bytes.cpp backends/blocks.cpp)
set(all table.cpp backends/floats.cpp backends/pairs.cpp ${integers})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  slim_add_isa(portable "${all}")
  slim_add_isa(avx2 "${all}" -mavx2 -mfma -mf16c)
  slim_add_isa(avx512 "${all}" -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
else()
  # GCC would move a tile's loads ahead of its arithmetic, and then have to keep some sums in memory.
  set(in_order $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  slim_add_isa(portable "${all}" ${in_order})
  slim_add_isa(dotprod "${integers}" ${in_order} -march=armv8.2-a+dotprod)
endif()

# Their simple loops are left to the vectorizer.
set_source_files_properties(${PROJECT_SOURCE_DIR}/shims/cpu/ops/quantized.cpp ${PROJECT_SOURCE_DIR}/shims/cpu/ops/lstm.cpp
  ${PROJECT_SOURCE_DIR}/shims/cpu/ops/rounded_convolution.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
# Unrolling keeps the strips of channels in registers.
set_source_files_properties(${PROJECT_SOURCE_DIR}/shims/cpu/ops/pooling.cpp PROPERTIES COMPILE_OPTIONS -fpeel-loops)
