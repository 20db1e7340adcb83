option(MORAINE_ASCEND "Build the Ascend device, which needs Huawei's headers" OFF)

# Their licence keeps them out of the project. Huawei's wheel torch-npu has those of ACL and HCCL.
if(MORAINE_ASCEND)
  execute_process(COMMAND sh ${PROJECT_SOURCE_DIR}/scripts/fetch_cann_headers.sh OUTPUT_VARIABLE wheel_headers
    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  add_library(cann_headers INTERFACE)
  target_include_directories(cann_headers SYSTEM INTERFACE ${wheel_headers} ${wheel_headers}/third_party/acl/inc
    ${wheel_headers}/third_party/hccl/inc)

  # Of an installed toolkit, which has the operators' too.
  find_path(CANN_INCLUDE_DIR aclnnop/aclnn_add.h NO_DEFAULT_PATH PATH_SUFFIXES include
    PATHS ENV ASCEND_HOME_PATH /usr/local/Ascend/cann /usr/local/Ascend/ascend-toolkit/latest)
endif()
