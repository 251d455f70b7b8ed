if(OUTPACE_TESTS)
  outpace_module(test_support outpace_plan outpace_reference outpace_passes outpace_cuda_device)
  target_include_directories(outpace_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(outpace_test_support PRIVATE -O1)
  set_property(
    SOURCE kernel_library.cpp
    PROPERTY COMPILE_DEFINITIONS OUTPACE_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
             OUTPACE_CUDA_SHIM="${CMAKE_CURRENT_SOURCE_DIR}/cuda_shim.cuh")
  outpace_tests(gpu outpace_test_support)
  outpace_tests(pipeline outpace_test_support outpace_engine)
endif()
