find_package(GTest REQUIRED)
include(GoogleTest)
add_custom_target(tests)

# The time goes into the code under test; optimising the tests would only slow the build.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC comm GTest::gmock)
set_source_files_properties(support/paths.cc PROPERTIES COMPILE_DEFINITIONS
  "MORAINE_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";MORAINE_BINARY=\"${PROJECT_BINARY_DIR}/moraine\"")

set_source_files_properties(device/cpu/emulated_avx512.cc device/cpu/emulated_avx_vnni.cc
  PROPERTIES COMPILE_OPTIONS "-O1;-Wno-psabi")

moraine_tests(base base)
moraine_tests(checkpoint checkpoint)
moraine_tests(text text)
moraine_tests(image image)
moraine_tests(platform engine)
moraine_tests(comm comm)
moraine_tests(moe moe)
moraine_tests(graph graph)
add_subdirectory(device/ops)
moraine_tests(device/table device_table op_suite)
moraine_tests(device/cpu device_cpu op_suite)
add_subdirectory(device/cuda)
moraine_tests(models quantize)
moraine_tests(engine engine)
moraine_tests(quantize quantize)
moraine_tests(api api)
add_subdirectory(fuzz)
moraine_tests(server server)
moraine_tests(cli cli)
moraine_tests(soak base OpenSSL::Crypto)
target_sources(soak_test PRIVATE cli/program.cc)
add_dependencies(tests moraine)
