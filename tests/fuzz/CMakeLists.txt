if(NOT OUTPACE_TESTS)
  return()
endif()

# Every build compiles the fuzzer's entry points, so that they cannot rot.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(outpace_fuzz STATIC ${sources} programs/fuzz.cpp)
set_source_files_properties(programs/fuzz.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(outpace_fuzz PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(outpace_fuzz PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(outpace_fuzz PUBLIC outpace_cli)

add_executable(fuzz_replay programs/replay.cpp)
target_link_libraries(fuzz_replay PRIVATE outpace_fuzz)

if(OUTPACE_SANITIZERS)
  add_executable(fuzz programs/fuzz.cpp)
  target_link_libraries(fuzz PRIVATE outpace_fuzz -fsanitize=fuzzer)
else()
  target_compile_options(outpace_fuzz PRIVATE -O0)
endif()
