# Third-party libraries, by the layer that needs them.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.0)

if(REPRISE_BUILD_OPS)
  pkg_check_modules(highway REQUIRED IMPORTED_TARGET libhwy>=1.0)
endif()

if(REPRISE_BUILD_DECODE)
  find_package(nlohmann_json 3.7 REQUIRED)
  find_package(CLI11 REQUIRED)
  find_package(CURL)
  pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
  pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
endif()
