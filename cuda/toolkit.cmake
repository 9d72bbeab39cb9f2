# Finds nvcc 13 and its headers: on the PATH, else in NVIDIA's wheels. Sets SLIM_NVCC and CUDA_INCLUDE_DIR.
find_package(Python COMPONENTS Interpreter REQUIRED)
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/../binding/nvcc.py
  OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(GET found 0 SLIM_NVCC)
list(GET found 1 CUDA_INCLUDE_DIR)
