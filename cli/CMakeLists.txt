file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(outpace ${sources})
target_link_libraries(outpace PRIVATE outpace_analysis)
# Optimizing CLI11 would double its compile time and gain nothing.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
install(TARGETS outpace)

outpace_tests(cli outpace_engine)
if(TARGET test_cli)
  add_dependencies(test_cli outpace)
  target_compile_definitions(test_cli PRIVATE OUTPACE_PROGRAM="$<TARGET_FILE:outpace>")
endif()
