if(MORAINE_ASCEND)
  add_subdirectory(simulator)
endif()
