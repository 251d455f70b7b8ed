outpace_module(verify outpace_measure)

# The library carries the script that runs onnxruntime.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS onnxruntime_runner.py)
file(READ onnxruntime_runner.py runner)
file(CONFIGURE OUTPUT generated/onnxruntime_runner.inc CONTENT "R\"outpace_script(@runner@)outpace_script\"\n" @ONLY)
target_include_directories(outpace_verify PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
