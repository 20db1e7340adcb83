add_library(fuzz_targets STATIC checkpoint_targets.cc file_targets.cc request_targets.cc targets.cc
  text_targets.cc transfer_targets.cc)
target_link_libraries(fuzz_targets PUBLIC cli test_support)

add_executable(fuzz_test seeds_test.cc)
target_link_libraries(fuzz_test PRIVATE fuzz_targets GTest::gmock_main)
moraine_run_tests(fuzz_test)

# Every preset knows it, for clang-tidy's sake, but only `fuzz` can link it.
add_executable(fuzzer fuzzer.cc json_mutator.cc)
target_link_libraries(fuzzer PRIVATE fuzz_targets)
target_compile_options(fuzzer PRIVATE -O1)

if(MORAINE_FUZZ)
  # The layers that see no input would only lengthen the build.
  foreach(layer base checkpoint text image platform graph layers models engine transfer api cli)
    target_compile_options(${layer} PRIVATE
      -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS
      # These are slow to compile, and AddressSanitizer sees the harm that they warn of.
      -fno-sanitize=null,alignment,vptr,object-size,function,pointer-overflow)
  endforeach()
  foreach(layer comm moe graph device device_cpu cpu_kernels)
    target_compile_options(${layer} PRIVATE -O0)
  endforeach()
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer,address,undefined)
endif()
