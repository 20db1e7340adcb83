# The same tests make two programs: one over the emulation, and one for a real GPU, which `make check-gpu` runs.
file(GLOB test_sources CONFIGURE_DEPENDS *.cc)
add_library(cuda_tests OBJECT ${test_sources})
target_link_libraries(cuda_tests PUBLIC engine test_support GTest::gmock_main)

# It defines all that the layer does but its DeviceType, so the linker takes only type.cc from that.
file(GLOB emulation_sources CONFIGURE_DEPENDS emulation/*.cc emulation/kernels/*.cc)
list(FILTER emulation_sources EXCLUDE REGEX "_test\\.cc$")
add_library(cuda_emulation OBJECT ${emulation_sources} ${cuda_host_sources})
target_include_directories(cuda_emulation PUBLIC emulation/include)
target_link_libraries(cuda_emulation PUBLIC device test_support)
target_link_options(cuda_emulation PUBLIC -rdynamic)  # for the functions that are looked up by name
target_compile_options(cuda_emulation PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas)
set(hot_sources emulation/kernels/kernels.cc emulation/threads.cc emulation/blas.cc)
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB emulation_tests CONFIGURE_DEPENDS emulation/*_test.cc)
add_executable(device_cuda_test ${emulation_tests})
target_link_libraries(device_cuda_test PRIVATE cuda_emulation cuda_tests op_suite)
if(NOT MORAINE_SANITIZERS MATCHES thread)
  target_compile_options(cuda_emulation PUBLIC -g1 -fsanitize=address,alignment -fno-sanitize-recover=all)
  target_link_options(cuda_emulation PUBLIC -fsanitize=address,alignment)
  moraine_run_tests(device_cuda_test)
endif()

# Never built: it tells clang-tidy how to compile the one file that the emulation replaces.
add_library(cuda_library OBJECT ${PROJECT_SOURCE_DIR}/src/device/cuda/library.cc)
target_link_libraries(cuda_library PRIVATE base)

if(MORAINE_CUDA)
  add_executable(gpu_test)
  target_link_libraries(gpu_test PRIVATE cuda_tests op_suite)
  add_dependencies(tests gpu_test)
endif()
