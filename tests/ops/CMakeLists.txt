# An object library, since the harness registers a test environment that nothing refers to.
add_library(ops_harness OBJECT harness.cc)
reprise_configure_target(ops_harness)
target_link_libraries(ops_harness PUBLIC reprise::ops reprise_test_support)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc *_rig.cc)
list(FILTER sources EXCLUDE REGEX "/fatal_fault_test\\.cc$")
reprise_add_test_program(ops_test ${sources})
find_package(rapidcheck REQUIRED CONFIG)
target_link_libraries(ops_test PRIVATE ops_harness rapidcheck)

file(GLOB sources CONFIGURE_DEPENDS table/*.cc)
reprise_add_test_program(ops_table ${sources})
target_link_libraries(ops_table PRIVATE ops_harness)
set_target_properties(ops_table PROPERTIES UNITY_BUILD OFF)

# Runs every `every`th case of the table, from case `first`.
function(reprise_add_table_test name first every)
  cmake_parse_arguments(arg "" "" "BACKENDS;ENVIRONMENT;COMMAND" ${ARGN})
  if(NOT arg_COMMAND)
    set(arg_COMMAND ops_table)
  endif()
  reprise_add_test(${name} SUITE ops BACKENDS ${arg_BACKENDS} COMMAND ${arg_COMMAND}
                   ENVIRONMENT GTEST_BRIEF=1 GTEST_SHARD_INDEX=${first} GTEST_TOTAL_SHARDS=${every}
                               ${arg_ENVIRONMENT})
endfunction()

reprise_add_test(ops SUITE ops BACKENDS cpu standin cuda COMMAND ops_test)
reprise_add_test(ops_portable SUITE ops BACKENDS cpu standin cuda COMMAND ops_test
                 ENVIRONMENT REPRISE_KERNELS=portable)
reprise_add_table_test(ops_table 0 1 BACKENDS cpu cuda)
reprise_add_table_test(ops_table_portable 0 1 BACKENDS cuda ENVIRONMENT REPRISE_KERNELS=portable)
reprise_add_table_test(ops_table_portable 0 8 BACKENDS cpu ENVIRONMENT REPRISE_KERNELS=portable)

# Between them, the stand-ins run every case.
set(first 0)
foreach(standin cuda corex qy musa4 s80 musa5)
  reprise_add_table_test(ops_table ${first} 6 BACKENDS standin_${standin})
  math(EXPR first "${first} + 1")
endforeach()

# An instruction set that the host lacks skips.
set(first 1)
foreach(isa avx512bf16 avx512 avx2 baseline)
  set(environment REPRISE_CPU_ISA=${isa} REPRISE_CPU_THREADS=3)
  reprise_add_test(ops_${isa} SUITE ops BACKENDS cpu COMMAND ops_test ENVIRONMENT ${environment})
  reprise_add_table_test(ops_table_${isa} ${first} 8 BACKENDS cpu ENVIRONMENT ${environment})
  math(EXPR first "${first} + 1")
endforeach()

set(script -P "${CMAKE_CURRENT_SOURCE_DIR}/thread_counts.cmake")
reprise_add_test(ops_thread_counts SUITE ops BACKENDS cpu
                 COMMAND "${CMAKE_COMMAND}" -DPROGRAM=$<TARGET_FILE:ops_test> ${script})
reprise_add_table_test(ops_table_thread_counts 5 8 BACKENDS cpu
                       COMMAND "${CMAKE_COMMAND}" -DPROGRAM=$<TARGET_FILE:ops_table> ${script})

reprise_add_test_program(fatal_fault_test fatal_fault_test.cc)
target_link_libraries(fatal_fault_test PRIVATE reprise::ops)
reprise_add_test(fatal_fault SUITE runtime BACKENDS cuda COMMAND fatal_fault_test)
