# The options that a user may set.
include(CMakeDependentOption)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" REPRISE_IS_TOP_LEVEL)
if(REPRISE_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

option(REPRISE_BUILD_OPS "Build reprise::ops and the kernel plug-ins" ON)
cmake_dependent_option(REPRISE_BUILD_DECODE "Build reprise::decode and the reprise tool" ON
                       REPRISE_BUILD_OPS OFF)
cmake_dependent_option(REPRISE_BUILD_EXAMPLES "Build the examples" ${REPRISE_IS_TOP_LEVEL}
                       REPRISE_BUILD_DECODE OFF)
cmake_dependent_option(REPRISE_BUILD_BENCHMARKS "Build the benchmarks" OFF REPRISE_BUILD_OPS OFF)
option(REPRISE_BUILD_TESTS "Build the tests" ${REPRISE_IS_TOP_LEVEL})
option(REPRISE_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)

set(REPRISE_WITH_CUDA AUTO CACHE STRING "Build the NVIDIA plug-ins: AUTO, ON or OFF")
set_property(CACHE REPRISE_WITH_CUDA PROPERTY STRINGS AUTO ON OFF)
# InfiniRT's name for the same switch.
if(REPRISE_IS_TOP_LEVEL AND DEFINED WITH_NVIDIA)
  set(REPRISE_WITH_CUDA ${WITH_NVIDIA})
endif()
