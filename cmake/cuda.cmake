# Finds NVIDIA's headers and lists their folders in OUTPACE_CUDA_INCLUDE_DIRS, which is empty for a
# CPU-only build. No library is needed here, since the program opens them when it runs.
option(OUTPACE_CUDA "Build the CUDA back end if NVIDIA's headers are found" ON)

file(GLOB pip_folders ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/nvidia/*)
if(SKBUILD)
  # pip installs what a build requires, these headers among it, beside nanobind.
  file(GLOB pip_folders ${nanobind_DIR}/../../nvidia/*)
endif()
set(cuda_folders "")
set(missing_headers "")
foreach(header cuda.h cuda_runtime_api.h crt/host_defines.h nvrtc.h cublasLt.h cudnn.h)
  unset(folder)
  find_path(folder ${header} HINTS $ENV{CUDA_HOME} $ENV{CUDA_PATH} ${pip_folders} /usr/local/cuda
            PATH_SUFFIXES include NO_CACHE)
  if(folder)
    list(APPEND cuda_folders ${folder})
  else()
    list(APPEND missing_headers ${header})
  endif()
endforeach()
list(REMOVE_DUPLICATES cuda_folders)

if(NOT OUTPACE_CUDA)
  set(cuda_folders "")
  message(STATUS "Building for the CPU only, because OUTPACE_CUDA is off")
elseif(missing_headers)
  set(cuda_folders "")
  list(JOIN missing_headers ", " missing_headers)
  message(STATUS "Building for the CPU only, because these CUDA headers are missing: ${missing_headers}. "
                 "Set CUDA_HOME, or get them with `tools/setup.sh cuda`.")
else()
  message(STATUS "CUDA headers: ${cuda_folders}")
endif()
set(OUTPACE_CUDA_INCLUDE_DIRS "${cuda_folders}" CACHE INTERNAL "Folders of NVIDIA's headers")
