find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
# Nothing replaces a function of ours at load time, so position-independent code may inline them.
add_compile_options(-fno-semantic-interposition)

# Most of a file's compile time goes to the standard library's headers and templates, which a batch shares. A file with
# options of its own stays apart.
option(CMAKE_UNITY_BUILD "Compile each module's files in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 10 CACHE STRING "The files in a batch")

if(OUTPACE_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
endif()

# Makes the library outpace_<name> from the sources in and below the current folder, linked to the
# remaining arguments.
function(outpace_module name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(outpace_${name} STATIC ${sources})
  target_include_directories(outpace_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(outpace_${name} PUBLIC ${ARGN})
endfunction()

# Makes the program test_<name> from tests/<name>, linked to the remaining arguments. Its files compile
# as one unit and unoptimized, because GoogleTest's headers would otherwise dominate the build.
function(outpace_tests name)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*.cpp)
  if(NOT OUTPACE_TESTS OR NOT sources)
    return()
  endif()
  add_executable(test_${name} ${sources})
  set_target_properties(test_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(test_${name} PRIVATE -O0)
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE ${ARGN} GTest::gtest_main)
  gtest_discover_tests(test_${name} DISCOVERY_MODE PRE_TEST)
endfunction()
