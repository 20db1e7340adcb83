# moraine_layer(FOLDER DEPENDENCY...) makes src/FOLDER one library; device/cpu becomes device_cpu.
function(moraine_layer folder)
  string(REPLACE "/" "_" name ${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# moraine_devices(FOLDER DEPENDENCY...) makes the files of src/FOLDER the interface, and each folder in it a device.
# One that needs more than the compiler has a CMakeLists.txt, which makes the library device_NAME. The library
# device_table links them all, and shows none of them.
function(moraine_devices folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_library(device STATIC ${sources})
  target_link_libraries(device PUBLIC ${ARGN})
  moraine_layer(${folder}/table device)
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${folder}/*)
  list(FILTER entries EXCLUDE REGEX "\\.|^table$")
  foreach(name ${entries})
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/${name}/CMakeLists.txt)
      include(${folder}/${name}/CMakeLists.txt)
    else()
      moraine_layer(${folder}/${name} device)
    endif()
    target_link_libraries(device_table PRIVATE device_${name})
  endforeach()
endfunction()

# moraine_run_tests(PROGRAM) makes its tests part of `make test`, with its name as their label.
function(moraine_run_tests name)
  set(seconds 300)
  if(MORAINE_SANITIZERS)
    set(seconds 1800)
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
    PROPERTIES TIMEOUT ${seconds} LABELS ${name})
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
