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
list(FILTER cuda_host_sources EXCLUDE REGEX "/(absent|library)\\.cc$")

# As moraine_layer(). The runtime is static and the other libraries are loaded once there is a GPU, so the binary
# starts on any machine.
function(moraine_cuda_layer folder)
  if(MORAINE_CUDA)
    add_library(device_cuda STATIC ${cuda_host_sources} ${folder}/library.cc ${folder}/kernels.cu)
    target_include_directories(device_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
    target_link_libraries(device_cuda PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
    # CMake 3.25 does not know that nvcc has C++20.
    set_property(SOURCE ${folder}/kernels.cu PROPERTY COMPILE_OPTIONS -std=c++20 --threads=2)
    set_target_properties(device_cuda PROPERTIES CUDA_STANDARD_REQUIRED OFF)
    target_link_options(device_cuda INTERFACE "LINKER:-rpath,${CUDAToolkit_LIBRARY_DIR}")
  else()
    add_library(device_cuda STATIC ${folder}/absent.cc)
  endif()
  target_include_directories(device_cuda PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(device_cuda PUBLIC ${ARGN})
endfunction()
