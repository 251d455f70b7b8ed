outpace_module(plan outpace_region)
# Only -O3 vectorizes the scan of constants.
set_source_files_properties(storage_type.cpp PROPERTIES COMPILE_OPTIONS -O3)
outpace_tests(plan outpace_test_support)
