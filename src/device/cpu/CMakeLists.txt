moraine_layer(device/cpu device)

# Each compiles the kernels anew, for its own instruction set.
file(GLOB instruction_sets ${CMAKE_CURRENT_LIST_DIR}/isa/*.cc)
set_source_files_properties(${instruction_sets} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
