# A strict stand-in for CANN, written from Huawei's documents. It is one library under CANN's four names.
file(GLOB sources CONFIGURE_DEPENDS runtime/*.cc operators/*.cc hccl/*.cc)
add_library(ascend_simulator SHARED ${sources})
target_include_directories(ascend_simulator PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(ascend_simulator PRIVATE cann_headers)
# FUNC_VISIBILITY exports what ACL's headers declare. The kernels are chosen before ThreadSanitizer has started.
target_compile_definitions(ascend_simulator PRIVATE FUNC_VISIBILITY)
target_compile_options(ascend_simulator PRIVATE -O2 -fno-sanitize=thread)
set_source_files_properties(operators/kernels.cc PROPERTIES COMPILE_OPTIONS -O3 SKIP_UNITY_BUILD_INCLUSION ON)
target_link_options(ascend_simulator PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic)

set(folder ${PROJECT_BINARY_DIR}/ascend-simulator)
set_target_properties(ascend_simulator PROPERTIES OUTPUT_NAME ascendcl LIBRARY_OUTPUT_DIRECTORY ${folder}
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
foreach(name nnopbase opapi hccl)
  add_custom_command(TARGET ascend_simulator POST_BUILD BYPRODUCTS ${folder}/lib${name}.so
    COMMAND ${CMAKE_COMMAND} -E create_symlink libascendcl.so ${folder}/lib${name}.so)
endforeach()

file(GLOB test_sources CONFIGURE_DEPENDS *.cc)
add_executable(ascend_simulator_test ${test_sources})
target_link_libraries(ascend_simulator_test PRIVATE ascend_simulator cann_headers test_support GTest::gmock_main
  nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
moraine_run_tests(ascend_simulator_test)
