# One instrumented build serves the tests and the fuzzer.
option(OUTPACE_SANITIZERS "Build with AddressSanitizer, UBSan and libFuzzer's counters, which needs clang" OFF)
if(NOT OUTPACE_SANITIZERS)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "OUTPACE_SANITIZERS needs clang. Set CMAKE_CXX_COMPILER=clang++ in a new build folder.")
endif()

# The library's assertions catch an index past a vector's size but within its capacity.
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_compile_options(-O1 -gline-tables-only -fno-omit-frame-pointer -fsanitize=address,undefined
                    -fno-sanitize-recover=all -fsanitize-coverage=inline-8bit-counters,pc-table)
add_link_options(-fsanitize=address,undefined)

add_library(outpace_sanitizer_settings OBJECT tests/fuzz/programs/sanitizer_settings.cpp)

# Gives the settings to every program in and below `folder`.
function(outpace_add_sanitizer_settings folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "EXECUTABLE")
      target_sources(${target} PRIVATE $<TARGET_OBJECTS:outpace_sanitizer_settings>)
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(inner ${folders})
    outpace_add_sanitizer_settings(${inner})
  endforeach()
endfunction()
cmake_language(DEFER CALL outpace_add_sanitizer_settings ${PROJECT_SOURCE_DIR})
