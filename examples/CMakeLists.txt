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
