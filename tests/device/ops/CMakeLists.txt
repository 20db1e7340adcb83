# The op suite. Each program that links it says which devices it runs on.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(op_suite OBJECT ${sources})
target_link_libraries(op_suite PUBLIC device_cpu test_support)
