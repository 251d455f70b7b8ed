if(NOT OUTPACE_ONEDNN)
  add_library(outpace_cpu STATIC backend.cpp)
  target_link_libraries(outpace_cpu PUBLIC outpace_plan)
  return()
endif()

# oneDNN's own CMake package is not used, because Debian's demands OpenCL's headers.
find_path(DNNL_INCLUDE_DIR dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED)

outpace_module(cpu outpace_plan outpace_reference)
target_compile_definitions(outpace_cpu PRIVATE OUTPACE_ONEDNN=1)
target_include_directories(outpace_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(outpace_cpu PRIVATE ${DNNL_LIBRARY} hwy::hwy OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# At -O2, GCC vectorizes only the loops that need no remainder.
set_source_files_properties(tile/addressing.cpp tile/arithmetic.cpp tile/scalar_loops.cpp product/windows.cpp
                            PROPERTIES COMPILE_OPTIONS -O3)
# Highway includes these again for each instruction set.
set_source_files_properties(simd/loops.cpp simd/product_loops.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# A Region rounds after each operation.
set_property(SOURCE simd/loops.cpp APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)
if(OUTPACE_SANITIZERS)
  # Inlined checks make the unrolled loops so large that clang spends many minutes on their registers.
  set_property(SOURCE simd/loops.cpp simd/product_loops.cpp APPEND PROPERTY COMPILE_OPTIONS
               -fno-sanitize=undefined -fno-sanitize-address-use-after-scope -fsanitize-address-outline-instrumentation
               -fno-sanitize-coverage=inline-8bit-counters,pc-table -mllvm -optimize-regalloc=0)
endif()
outpace_tests(cpu outpace_cpu outpace_test_support hwy::hwy)
