outpace_module(base fmt::fmt Threads::Threads xxhash zip)
# The conversion and copy loops run over whole models' weights, and only -O3 vectorizes them.
set_source_files_properties(dtype.cpp strided.cpp PROPERTIES COMPILE_OPTIONS -O3)
outpace_tests(base outpace_base)
