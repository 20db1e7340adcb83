if(NOT MORAINE_ASCEND)
  return()
endif()
add_subdirectory(simulator)

# It runs on whichever CANN it finds: here the stand-in as each SoC, and in `make check-npu` the real one.
add_executable(npu_test ops_test.cc models_test.cc)
target_link_libraries(npu_test PRIVATE engine op_suite GTest::gmock_main)
foreach(soc a2 a3 310p)
  add_test(NAME Ascend.${soc} COMMAND npu_test --gtest_brief=1)
  set_tests_properties(Ascend.${soc} PROPERTIES TIMEOUT 900
    ENVIRONMENT "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/ascend-simulator;ASCEND_SIMULATOR_SOC=${soc}")
endforeach()

add_executable(ascend_binary_test binary_test.cc ${PROJECT_SOURCE_DIR}/tests/cli/program.cc)
target_link_libraries(ascend_binary_test PRIVATE test_support GTest::gmock_main)
moraine_run_tests(ascend_binary_test)
add_dependencies(tests npu_test ascend_simulator)
