cmake_minimum_required(VERSION 3.25)
project(moraine VERSION 0.2.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A compiler that fuses a*b+c where it likes gives one row other bits than many rows.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno>")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
if(CMAKE_UNITY_BUILD)
  # g++ takes every file of a unit for a header.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()

include(cmake/dependencies.cmake)
include(cmake/sanitizers.cmake)
include(cmake/layers.cmake)
include(cmake/page.cmake)
include(cmake/cuda.cmake)
include(cmake/ascend.cmake)

add_subdirectory(src)
include(cmake/install.cmake)

enable_testing()
add_subdirectory(tests EXCLUDE_FROM_ALL)

add_executable(dispatch_bench EXCLUDE_FROM_ALL bench/dispatch.cc)
target_link_libraries(dispatch_bench PRIVATE moe)

add_executable(encoder_bench EXCLUDE_FROM_ALL bench/encoder.cc)
target_link_libraries(encoder_bench PRIVATE engine)

add_executable(sparsity_bench EXCLUDE_FROM_ALL bench/sparsity.cc)
target_link_libraries(sparsity_bench PRIVATE engine)

add_executable(limits_bench EXCLUDE_FROM_ALL bench/limits.cc)
target_link_libraries(limits_bench PRIVATE base)
target_compile_options(limits_bench PRIVATE -march=native -ffp-contract=fast)

add_executable(schemas_bench EXCLUDE_FROM_ALL bench/schemas.cc)
target_link_libraries(schemas_bench PRIVATE text)
