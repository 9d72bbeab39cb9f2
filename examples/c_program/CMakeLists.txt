# cmake -S . -B build -Dslimtensor_DIR="$(slimtensor config --cmakedir)" && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(run_model C)

find_package(slimtensor 0.1 REQUIRED)
add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE slimtensor::slimtensor)
