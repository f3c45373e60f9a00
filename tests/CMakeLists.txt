find_package(GTest REQUIRED CONFIG)

add_library(reprise_test_support STATIC support/main.cc)
reprise_configure_target(reprise_test_support)
target_include_directories(reprise_test_support PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(reprise_test_support PUBLIC reprise::runtime GTest::gmock GTest::gtest)

set(REPRISE_EXPECT_OUTPUT "${CMAKE_CURRENT_SOURCE_DIR}/support/expect_output.cmake")
set(REPRISE_STANDIN_PLUGINS "${PROJECT_BINARY_DIR}/standin/cuda")

# A GoogleTest program. Its files compile as one unit, so their names must not clash.
function(reprise_add_test_program target)
  add_executable(${target} ${ARGN})
  reprise_configure_target(${target})
  target_link_libraries(${target} PRIVATE reprise_test_support)
  target_compile_options(${target} PRIVATE -O1)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                        RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
endfunction()

# reprise_add_test(<name> SUITE <label> BACKENDS <cpu|cuda|standin>... COMMAND <command>...
#                  [ENVIRONMENT <name=value>...])
# Registers <backend>.<name> for each back end. `standin` is the cuda plug-in on the stand-in SDK.
# The command finds its device in REPRISE_TEST_DEVICE, and exits with 77 to skip.
function(reprise_add_test name)
  cmake_parse_arguments(arg "" SUITE "BACKENDS;COMMAND;ENVIRONMENT" ${ARGN})
  foreach(backend IN LISTS arg_BACKENDS)
    set(labels ${arg_SUITE} ${backend})
    if(backend STREQUAL "standin")
      list(APPEND labels cuda)
      set(environment REPRISE_TEST_DEVICE=cuda REPRISE_TEST_REQUIRE_DEVICE=1
                      "REPRISE_PLUGIN_PATH=${REPRISE_STANDIN_PLUGINS}")
    else()
      set(environment REPRISE_TEST_DEVICE=${backend})
    endif()
    list(APPEND environment ${arg_ENVIRONMENT})
    add_test(NAME ${backend}.${name} COMMAND ${arg_COMMAND})
    set_tests_properties(${backend}.${name} PROPERTIES LABELS "${labels}"
                         ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77
                         SKIP_REGULAR_EXPRESSION "SKIPPED SCRIPT: " TIMEOUT 900)
  endforeach()
endfunction()

add_subdirectory(standin)
include(standin_plugins.cmake)
add_subdirectory(runtime)
add_subdirectory(conformance)
add_subdirectory(cpu)
if(REPRISE_BUILD_OPS)
  add_subdirectory(ops)
  add_subdirectory(examples)
endif()
if(REPRISE_BUILD_DECODE)
  add_subdirectory(checkpoint)
  add_subdirectory(tokenizer)
  add_subdirectory(decode)
  add_subdirectory(tools)
  add_subdirectory(install)
endif()
