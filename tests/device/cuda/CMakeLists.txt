# The same tests make two programs: one over the emulation, and one for a real GPU, which `make check-gpu` runs.
file(GLOB test_sources CONFIGURE_DEPENDS *.cc)
list(APPEND test_sources ../cpu/random_graphs.cc)
add_library(cuda_tests OBJECT ${test_sources})
target_link_libraries(cuda_tests PUBLIC engine test_support GTest::gmock_main)

# It defines all that the layer does, so the linker takes nothing from that.
file(GLOB emulation_sources CONFIGURE_DEPENDS emulation/*.cc)
add_executable(device_cuda_test ${emulation_sources} ${cuda_host_sources})
target_include_directories(device_cuda_test PRIVATE emulation/include)
target_link_libraries(device_cuda_test PRIVATE cuda_tests)
target_link_options(device_cuda_test PRIVATE -rdynamic)  # for the functions that are looked up by name
target_compile_options(device_cuda_test PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
set(hot_sources emulation/kernels.cc emulation/threads.cc emulation/blas.cc)
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_UNITY_BUILD_INCLUSION ON)
if(NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize=thread")
  target_compile_options(device_cuda_test PRIVATE -g1 -fsanitize=address,alignment -fno-sanitize-recover=all)
  target_link_options(device_cuda_test PRIVATE -fsanitize=address,alignment)
  moraine_run_tests(device_cuda_test)
endif()

# Never built: it tells clang-tidy how to compile the one file that the emulation replaces.
add_library(cuda_library OBJECT ${PROJECT_SOURCE_DIR}/src/device/cuda/library.cc)
target_link_libraries(cuda_library PRIVATE base)

if(MORAINE_CUDA)
  add_executable(gpu_test)
  target_link_libraries(gpu_test PRIVATE cuda_tests)
  add_dependencies(tests gpu_test)
endif()
