# moraine_layer(FOLDER DEPENDENCY...) makes src/FOLDER one library; device/cpu becomes device_cpu.
function(moraine_layer folder)
  string(REPLACE "/" "_" name ${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# moraine_run_tests(PROGRAM) makes its tests part of `make test`.
function(moraine_run_tests name)
  set(seconds 300)
  if(sanitized)
    set(seconds 1800)
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT ${seconds})
  add_dependencies(tests ${name})
endfunction()

# moraine_tests(FOLDER DEPENDENCY...) makes tests/FOLDER one program, FOLDER_test.
function(moraine_tests folder)
  string(REPLACE "/" "_" name ${folder}_test)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN} test_support GTest::gmock_main)
  moraine_run_tests(${name})
endfunction()
