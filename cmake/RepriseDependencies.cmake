# Third-party libraries, by the layer that needs them.
include(RepriseAbi)

# A parent project may already have the library's target, perhaps built from source.
macro(reprise_find_package target)
  if(NOT TARGET ${target})
    find_package(${ARGN})
  endif()
endmacro()

# Defines PkgConfig::reprise_<name>. The prefix keeps the results apart from a parent project's.
macro(reprise_find_module name module)
  pkg_check_modules(reprise_${name} REQUIRED IMPORTED_TARGET ${module})
endmacro()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
reprise_find_package(absl::config absl REQUIRED)
reprise_find_package(spdlog::spdlog spdlog REQUIRED)
reprise_find_module(hwloc hwloc>=2.0)

_reprise_record_abi()
if(NOT REPRISE_IS_TOP_LEVEL)
  get_directory_property(parent PARENT_DIRECTORY)
  _reprise_check_consumer("${parent}")
endif()

# No library needs it: only code that includes reprise/dlpack.h does.
if(REPRISE_BUILD_TESTS OR REPRISE_BUILD_EXAMPLES)
  find_package(dlpack QUIET)
endif()

if(REPRISE_BUILD_OPS)
  reprise_find_module(highway libhwy>=1.0.3)
endif()

if(REPRISE_BUILD_DECODE)
  reprise_find_package(nlohmann_json::nlohmann_json nlohmann_json 3.7 REQUIRED)
  reprise_find_package(CLI11::CLI11 CLI11 REQUIRED)
  find_package(CURL)
  pkg_check_modules(reprise_libmd IMPORTED_TARGET libmd)
  set(REPRISE_HAVE_DOWNLOADS OFF)
  if(CURL_FOUND AND reprise_libmd_FOUND)
    set(REPRISE_HAVE_DOWNLOADS ON)
  endif()
  reprise_find_module(libelf libelf)
  reprise_find_module(pcre2 libpcre2-8)
  reprise_find_module(utf8proc libutf8proc)
endif()
