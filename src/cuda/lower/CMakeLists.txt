outpace_module(cuda_lower outpace_plan)
outpace_tests(cuda_lower outpace_test_support outpace_onnx)

# NVRTC compiles the kernels' headers at run time, so the library carries their text.
file(GLOB kernel_headers CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/../kernels/*.cuh)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/kernel_headers.cpp)
set(embedder ${CMAKE_CURRENT_SOURCE_DIR}/embed_headers.cmake)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${kernel_headers}" -DOUTPUT=${embedded} -P ${embedder}
  DEPENDS ${kernel_headers} ${embedder}
  VERBATIM)
target_sources(outpace_cuda_lower PRIVATE ${embedded})
set_source_files_properties(${embedded} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
