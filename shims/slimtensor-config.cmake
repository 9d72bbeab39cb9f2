# find_package(slimtensor) gives the target slimtensor::slimtensor. `slimtensor config --cmakedir` prints this folder.
if(NOT TARGET slimtensor::slimtensor)
  get_filename_component(_slimtensor_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(slimtensor::slimtensor SHARED IMPORTED)
  set_target_properties(slimtensor::slimtensor PROPERTIES
    IMPORTED_LOCATION "${_slimtensor_root}/lib/libslimtensor.so"
    IMPORTED_SONAME libslimtensor.so
    INTERFACE_INCLUDE_DIRECTORIES "${_slimtensor_root}/include")
  unset(_slimtensor_root)
endif()
