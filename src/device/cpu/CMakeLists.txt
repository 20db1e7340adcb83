file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cc)
file(GLOB instruction_sets ${CMAKE_CURRENT_LIST_DIR}/isa/*.cc)
list(REMOVE_ITEM sources ${instruction_sets})

# Each compiles the kernels anew, for its own instruction set.
add_library(cpu_kernels OBJECT ${instruction_sets})
set_target_properties(cpu_kernels PROPERTIES UNITY_BUILD OFF)
target_link_libraries(cpu_kernels PRIVATE device)
moraine_spare_from_sanitizers(cpu_kernels)

add_library(device_cpu STATIC ${sources} $<TARGET_OBJECTS:cpu_kernels>)
target_link_libraries(device_cpu PUBLIC device)
