outpace_module(engine outpace_onnx outpace_passes outpace_cpu outpace_cuda_device)
set_source_files_properties(release.cpp PROPERTIES COMPILE_DEFINITIONS OUTPACE_RELEASE="${PROJECT_VERSION}")
# Optimizing nlohmann-json takes longer than every header that it will read.
set_source_files_properties(weights_file.cpp PROPERTIES COMPILE_OPTIONS -O0)
outpace_tests(engine outpace_measure outpace_test_support)
