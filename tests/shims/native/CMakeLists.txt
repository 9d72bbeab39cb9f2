# Programs that tests/shims/test_native.py and test_threads.py run.
add_executable(stress stress.cpp)
target_link_libraries(stress PRIVATE slimtensor Threads::Threads)

# These test what is not exported, so they link the library's own objects.
function(add_inside_test name objects)
  add_executable(${name} ${name}.cpp
    "$<FILTER:$<TARGET_OBJECTS:slimtensor>$<SEMICOLON>$<TARGET_OBJECTS:slimtensor_arranging>,INCLUDE,/shims/(${objects})\\.cpp\\.o$>")
  add_dependencies(${name} slimtensor)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/shims ${PROJECT_SOURCE_DIR}/shims/include)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE ${wrapped_guards})
endfunction()
add_inside_test(fuzz "core/[a-z_]+|runner/loader/elf|runner/manifest/(expression|manifest)")
add_inside_test(threads "core/(cpu_quota|error|futex|mutex|openmp|parallel|thread_pool)")
set_target_properties(stress fuzz threads PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
