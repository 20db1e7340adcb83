# The op suite for 64-bit Arm, which `make check-arm` runs under qemu. It takes only the sources that the suite
# needs and libraries in their header-only forms, so that no Arm package has to be installed.
cmake_minimum_required(VERSION 3.25)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
project(moraine_on_arm LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../../..)
set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${root} ccache)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_compile_options(-ffp-contract=off -fno-math-errno)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-psabi -Wno-subobject-linkage)
add_compile_definitions(FMT_HEADER_ONLY SPDLOG_FMT_EXTERNAL)
set(googletest /usr/src/googletest/googletest)
set(googlemock /usr/src/googletest/googlemock)
include_directories(${root}/src ${root}/tests ${googletest} ${googlemock})

add_executable(ops_test ${googletest}/src/gtest-all.cc ${googlemock}/src/gmock-all.cc ${googletest}/src/gtest_main.cc)
set_target_properties(ops_test PROPERTIES UNITY_BUILD OFF)

# The linker drops the functions that nothing calls, and with them the need for MPI and the machine's topology.
target_link_options(ops_test PRIVATE -static LINKER:--gc-sections)
add_compile_options(-ffunction-sections -fdata-sections)

function(add_part name optimisation)
  list(TRANSFORM ARGN PREPEND ${root}/src/ OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name} OBJECT ${sources})
  target_compile_options(${name} PRIVATE ${optimisation})
  target_link_libraries(ops_test PRIVATE ${name})
endfunction()

add_part(base -O0 base/file.cc base/log.cc base/machine.cc base/machine_share.cc base/mapped_file.cc base/numa.cc
  base/numbers.cc base/pages.cc base/progress.cc base/thread_pool.cc)
add_part(checkpoint -O0 checkpoint/float_forms.cc checkpoint/gaussian.cc checkpoint/matrix.cc checkpoint/rotation.cc
  checkpoint/int16_weights.cc checkpoint/tensor.cc checkpoint/whole_scales.cc checkpoint/blocks/*.cc
  checkpoint/recipes/*.cc)
add_part(exchanges -O0 comm/communicator.cc comm/ranks.cc comm/round.cc comm/tensor_ranks.cc comm/tree_sum.cc moe/*.cc)
add_part(graph -O1 graph/*.cc graph/ops/*.cc)
add_part(stages -O0 device/*.cc device/cpu/*.cc device/cpu/row_ops/*.cc)
add_part(neon_dotprod -O2 device/cpu/isa/neon_dotprod.cc)
add_part(portable -O0 device/cpu/isa/portable.cc)
add_part(suite -O0 ../tests/device/ops/*.cc ../tests/device/cpu/instruction_sets_test.cc
  ../tests/support/thread_ranks.cc)
