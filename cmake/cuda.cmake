option(MORAINE_CUDA "Build the CUDA device, which needs nvcc" OFF)

if(MORAINE_CUDA)
  # The PTX of the last lets newer GPUs compile it for themselves.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "The GPUs to compile for")
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  find_package(CUDAToolkit 12 REQUIRED)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  enable_language(CUDA)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
endif()

# What runs on the host and is the same over CUDA and over the tests' emulation of it.
file(GLOB cuda_host_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/device/cuda/*.cc)
list(FILTER cuda_host_sources EXCLUDE REGEX "/(absent|library|type)\\.cc$")
