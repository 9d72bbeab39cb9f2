# Compiles cpu/isa/ once per instruction set; cpu/kernels.cpp picks one at run time.
function(slim_add_isa name)
  set(target slimtensor_${name})
  add_library(${target} OBJECT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/isa/table.cpp)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/..)
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_compile_definitions(${target} PRIVATE SLIM_ISA=${name})
  target_compile_options(${target} PRIVATE -O3 -Wall -Wextra -ffp-contract=fast -fno-exceptions ${ARGN})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION OFF)
  target_sources(slimtensor PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

slim_add_isa(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  slim_add_isa(avx2 -mavx2 -mfma -mf16c)
  slim_add_isa(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
endif()
