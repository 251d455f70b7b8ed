cmake_minimum_required(VERSION 3.22)
project(outpace VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

option(OUTPACE_TESTS "Build the tests" ON)
option(OUTPACE_ONEDNN "Build the CPU back end, which needs oneDNN and Highway" ON)

include(cmake/modules.cmake)
include(cmake/cuda.cmake)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

foreach(folder src/base src/ir src/reference src/onnx src/passes src/region src/plan src/cpu src/cuda/lower
               src/cuda/device src/engine src/analysis cli tests/support)
  add_subdirectory(${folder})
endforeach()
