# A project of its own, built against an installed Outpace: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(outpace_examples LANGUAGES C CXX)

find_package(outpace REQUIRED)
find_package(Threads REQUIRED)

add_executable(classify_c classify.c)
target_link_libraries(classify_c PRIVATE outpace::outpace)

add_executable(classify_cpp classify.cpp)
target_compile_features(classify_cpp PRIVATE cxx_std_17)
target_link_libraries(classify_cpp PRIVATE outpace::outpace Threads::Threads)

# A plug-in takes Outpace's headers, but not its library. Without nvcc it has only its function for the host.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
else()
  set_source_files_properties(rms_norm_plugin.cu PROPERTIES LANGUAGE CXX)
endif()
add_library(rms_norm MODULE rms_norm_plugin.cu)
set_target_properties(rms_norm PROPERTIES PREFIX "" CXX_STANDARD 17 CUDA_STANDARD 17)
target_include_directories(rms_norm PRIVATE $<TARGET_PROPERTY:outpace::outpace,INTERFACE_INCLUDE_DIRECTORIES>)
