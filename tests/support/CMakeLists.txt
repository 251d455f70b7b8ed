if(OUTPACE_TESTS)
  outpace_module(test_support outpace_plan outpace_reference outpace_passes outpace_cuda_device)
  target_include_directories(outpace_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(outpace_test_support PRIVATE -O1)
  # Kernels that run on the host need _Float16, which clang has only from release 15.
  set(host_compiler ${CMAKE_CXX_COMPILER})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 15)
    find_program(OUTPACE_GNU_COMPILER g++ REQUIRED)
    set(host_compiler ${OUTPACE_GNU_COMPILER})
  endif()
  set_property(
    SOURCE kernel_library.cpp
    PROPERTY COMPILE_DEFINITIONS OUTPACE_HOST_COMPILER="${host_compiler}"
             OUTPACE_CUDA_SHIM="${CMAKE_CURRENT_SOURCE_DIR}/cuda_shim.cuh"
             OUTPACE_HOST_WARP_PRODUCTS="${CMAKE_CURRENT_SOURCE_DIR}/host_warp_products.cuh")
  outpace_tests(gpu outpace_test_support)
  outpace_tests(pipeline outpace_test_support outpace_engine)
endif()
