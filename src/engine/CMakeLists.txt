outpace_module(engine outpace_onnx outpace_passes outpace_cpu outpace_cuda_device)
set_source_files_properties(release.cpp PROPERTIES COMPILE_DEFINITIONS OUTPACE_RELEASE="${PROJECT_VERSION}")
outpace_tests(engine outpace_measure)
