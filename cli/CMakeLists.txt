file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(outpace_cli OBJECT ${sources})
target_include_directories(outpace_cli PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(outpace_cli PUBLIC outpace_report outpace_plugin turbojpeg png exif)
# Optimizing CLI11 would double its compile time and gain nothing.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

# The program holds its own copy of the library's code, so that it is one file.
add_executable(outpace main.cpp)
target_link_libraries(outpace PRIVATE outpace_cli)
install(TARGETS outpace COMPONENT system)

outpace_tests(analysis outpace_cli outpace_test_support)
outpace_tests(cli outpace_engine)
if(TARGET test_cli)
  add_dependencies(test_cli outpace)
  target_compile_definitions(test_cli PRIVATE OUTPACE_PROGRAM="$<TARGET_FILE:outpace>")
endif()
