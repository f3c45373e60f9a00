reprise_add_test_program(ops_test harness.cc attention_rig.cc attention_test.cc capture_test.cc
  checksum_test.cc
  convert_test.cc embed_test.cc far_offset_test.cc fill_normal_test.cc linear_test.cc norm_test.cc
  padding_test.cc sample_test.cc)
target_link_libraries(ops_test PRIVATE reprise::ops)

reprise_add_test(ops SUITE ops BACKENDS cpu standin cuda COMMAND ops_test)
reprise_add_test(ops_portable SUITE ops BACKENDS cpu standin cuda COMMAND ops_test
                 ENVIRONMENT REPRISE_KERNELS=portable)
# An instruction set that the host lacks skips.
foreach(isa avx512bf16 avx512 avx2 baseline)
  reprise_add_test(ops_${isa} SUITE ops BACKENDS cpu COMMAND ops_test
                   ENVIRONMENT REPRISE_CPU_ISA=${isa} REPRISE_CPU_THREADS=3)
endforeach()
reprise_add_test(ops_thread_counts SUITE ops BACKENDS cpu
                 COMMAND "${CMAKE_COMMAND}" -DPROGRAM=$<TARGET_FILE:ops_test>
                         -P "${CMAKE_CURRENT_SOURCE_DIR}/thread_counts.cmake")

reprise_add_test_program(fatal_fault_test fatal_fault_test.cc)
target_link_libraries(fatal_fault_test PRIVATE reprise::ops)
reprise_add_test(fatal_fault SUITE runtime BACKENDS cuda COMMAND fatal_fault_test)
