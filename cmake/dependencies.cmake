# Names every missing system package at once, which the compiler would otherwise do one header at a time.
set(needed fmt/core.h=libfmt-dev CLI/CLI.hpp=libcli11-dev nlohmann/json.hpp=nlohmann-json3-dev
           xxhash.h=libxxhash-dev zip.h=libzip-dev protozero/pbf_reader.hpp=libprotozero-dev
           turbojpeg.h=libturbojpeg0-dev png.h=libpng-dev libexif/exif-data.h=libexif-dev)
if(OUTPACE_ONEDNN)
  list(APPEND needed dnnl.hpp=libdnnl-dev hwy/highway.h=libhwy-dev kissfft/kissfft.hh=libkissfft-dev)
endif()
if(OUTPACE_TESTS)
  list(APPEND needed gtest/gtest.h=libgtest-dev)
endif()

set(missing_packages "")
foreach(pair ${needed})
  string(REGEX MATCH "(.*)=(.*)" pair ${pair})
  set(package ${CMAKE_MATCH_2})
  unset(folder)
  find_path(folder ${CMAKE_MATCH_1} NO_CACHE)
  if(NOT folder)
    string(APPEND missing_packages " ${package}")
  endif()
endforeach()
if(missing_packages)
  message(FATAL_ERROR "Outpace needs system packages that are not installed. On Debian or Ubuntu, run:\n"
                      "  sudo apt-get install${missing_packages}\n")
endif()
