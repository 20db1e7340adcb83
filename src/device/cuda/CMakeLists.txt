# The runtime is static and the other libraries are loaded once there is a GPU, so the binary starts on any machine.
set(here ${CMAKE_CURRENT_LIST_DIR})
if(MORAINE_CUDA)
  add_library(device_cuda STATIC ${cuda_host_sources} ${here}/type.cc ${here}/library.cc ${here}/kernels.cu)
  target_include_directories(device_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(device_cuda PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  # CMake 3.25 does not know that nvcc has C++20.
  set_property(SOURCE ${here}/kernels.cu PROPERTY COMPILE_OPTIONS -std=c++20 --threads=2)
  set_target_properties(device_cuda PROPERTIES CUDA_STANDARD_REQUIRED OFF)
  target_link_options(device_cuda INTERFACE "LINKER:-rpath,${CUDAToolkit_LIBRARY_DIR}")
else()
  add_library(device_cuda STATIC ${here}/type.cc ${here}/absent.cc)
endif()
target_link_libraries(device_cuda PUBLIC device)

# The tests' emulation replaces all the rest.
set_source_files_properties(${here}/type.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
