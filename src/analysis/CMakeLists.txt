outpace_module(analysis outpace_engine)
# Optimizing nlohmann-json takes longer than every report that it will write.
set_source_files_properties(json_report.cpp PROPERTIES COMPILE_OPTIONS -O0)
outpace_tests(analysis outpace_analysis)
