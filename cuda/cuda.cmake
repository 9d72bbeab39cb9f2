# Adds the CUDA backend to the target slimtensor. Each kernels/NAME.cu becomes an embedded fat binary, with machine
# code for the listed GPUs and PTX for newer ones. It is not compressed, so that the PTX can be read and simulated.
set(SLIM_CUDA_ARCHITECTURES "75;80;90;100;120" CACHE STRING "GPUs to embed machine code for")
set(SLIM_CUDA_KERNELS "" CACHE PATH "The kernels folder of another build, whose fat binaries suit any host")
include(${CMAKE_CURRENT_LIST_DIR}/toolkit.cmake)
find_header(cutlass_folder cutlass/cutlass.h cutlass_library/source/include)
file(GLOB cutlass_licence ${cutlass_folder}/../../../nvidia_cutlass-*.dist-info/licenses/LICENSE.txt)
if(cutlass_licence)  # which asks to go with the compiled code
  install(FILES ${cutlass_licence} DESTINATION lib RENAME CUTLASS-LICENSE.txt)
endif()

set(flags -std=c++20 -O3 --compress-mode=none --expt-relaxed-constexpr -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/shims
  -isystem ${cutlass_folder} -gencode arch=compute_80,code=compute_80)
foreach(architecture ${SLIM_CUDA_ARCHITECTURES})
  if(architecture LESS 80)
    list(APPEND flags -gencode arch=compute_${architecture},code=sm_${architecture})
    if(SLIM_TESTS)  # for the simulator
      list(APPEND flags -gencode arch=compute_${architecture},code=compute_${architecture})
    endif()
  else()
    list(APPEND flags -gencode arch=compute_80,code=sm_${architecture})
  endif()
endforeach()

file(GLOB kernels CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*.cu)
foreach(kernel ${kernels})
  get_filename_component(name ${kernel} NAME_WE)
  set(image ${CMAKE_BINARY_DIR}/kernels/${name}.fatbin)
  set(report ${CMAKE_BINARY_DIR}/kernels/${name}.report)  # each kernel's registers and memory, or nvcc's errors
  if(SLIM_CUDA_KERNELS)
    set(image ${SLIM_CUDA_KERNELS}/${name}.fatbin)
  else()
    add_custom_command(OUTPUT ${image} DEPENDS ${kernel} DEPFILE ${image}.d
      COMMAND ${SLIM_NVCC} ${flags} --resource-usage -MD -MF ${image}.d -fatbin ${kernel} -o ${image} 2> ${report}
        || ! cat ${report})
  endif()
  configure_file(${CMAKE_CURRENT_LIST_DIR}/embed.c.in kernels/${name}.c @ONLY)
  set_source_files_properties(${CMAKE_BINARY_DIR}/kernels/${name}.c PROPERTIES OBJECT_DEPENDS ${image})
  target_sources(slimtensor PRIVATE ${CMAKE_BINARY_DIR}/kernels/${name}.c)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp ${CMAKE_CURRENT_LIST_DIR}/ops/*.cpp)
target_sources(slimtensor PRIVATE ${sources})
target_include_directories(slimtensor SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
target_include_directories(slimtensor_arranging SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
