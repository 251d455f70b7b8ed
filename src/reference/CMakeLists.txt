outpace_module(reference outpace_ir)
# These loops fold whole models' weights, and only -O3 vectorizes them.
set_source_files_properties(map.cpp products.cpp PROPERTIES COMPILE_OPTIONS -O3)
outpace_tests(reference outpace_reference)
