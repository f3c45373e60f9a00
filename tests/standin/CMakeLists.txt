# The stand-in SDKs, which README.md describes. They are never installed.
find_package(Boost 1.65 REQUIRED COMPONENTS context)

add_library(reprise_standin_core OBJECT
            core/collectives.cc core/copies.cc core/devices.cc core/events.cc core/fiber.cc
            core/gemm.cc core/graphs.cc core/grid.cc core/memory.cc core/profile.cc core/queue.cc
            core/state.cc core/streams.cc)
reprise_configure_target(reprise_standin_core)
target_include_directories(reprise_standin_core PUBLIC . core/include)
target_link_libraries(reprise_standin_core PUBLIC Boost::context Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(reprise_standin_core PRIVATE -fno-semantic-interposition)
set_target_properties(reprise_standin_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_custom_target(reprise_standin_sdks)
include(generate.cmake)
include(sdks.cmake)
# Kernels load vectors through cast pointers, and use `#pragma unroll`.
target_compile_options(reprise_standin_cuda INTERFACE -fno-strict-aliasing -Wno-unknown-pragmas
                       $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)

# A test program that has its own main, and does not link Reprise.
function(reprise_add_sdk_test_program target)
  add_executable(${target} ${ARGN})
  reprise_configure_target(${target})
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PRIVATE GTest::gtest Threads::Threads)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                        RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
endfunction()

# CUDA's rules, from one source for the stand-in and for the real toolkit.
set(rules capture_test device_test gemm_test graph_test half_test kernel_test main memory_test
          stream_test)
list(TRANSFORM rules REPLACE ".+" "rules/\\0.cc")
reprise_add_sdk_test_program(cuda_rules_test ${rules})
reprise_add_sdk_test_program(standin_checks_test checks_test.cc rules/main.cc)
target_link_libraries(cuda_rules_test PRIVATE reprise_standin_cuda)
target_link_libraries(standin_checks_test PRIVATE reprise_standin_cuda)
foreach(lanes 32 64 128)
  foreach(name cuda_rules standin_checks)
    reprise_add_test(${name}_${lanes}_lanes SUITE runtime BACKENDS standin_cuda COMMAND ${name}_test
                     ENVIRONMENT REPRISE_STANDIN_LANES=${lanes})
  endforeach()
endforeach()

if(REPRISE_HAVE_CUDA)
  # A file has one language in a directory, so nvcc reads these through a file of its own.
  list(TRANSFORM rules REPLACE ".+" "#include \"\\0\"\n")
  string(CONCAT includes ${rules})
  file(GENERATE OUTPUT rules.cu CONTENT "${includes}")
  reprise_add_sdk_test_program(cuda_rules_test_real "${CMAKE_CURRENT_BINARY_DIR}/rules.cu")
  target_link_libraries(cuda_rules_test_real PRIVATE CUDA::cudart CUDA::cublas)
  set_target_properties(cuda_rules_test_real PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Shared)
  reprise_add_test(cuda_rules SUITE runtime BACKENDS nvidia COMMAND cuda_rules_test_real)
endif()
