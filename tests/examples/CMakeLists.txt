# The own-kernel example, on the stand-in SDK and on real CUDA.
reprise_add_executable(own_kernel_standin "${PROJECT_SOURCE_DIR}/examples/own_kernel.cu")
target_link_libraries(own_kernel_standin PRIVATE reprise::ops)
set_target_properties(own_kernel_standin PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
reprise_use_standin(own_kernel_standin)

function(reprise_test_own_kernel backend program)
  reprise_add_test(example_own_kernel SUITE graph BACKENDS ${backend} COMMAND ${CMAKE_COMMAND}
                   "-DPROGRAM=$<TARGET_FILE:${program}>"
                   "-DEXPECTED=replays: 10 20 30.with x freed: kStaleGraph"
                   -P "${REPRISE_EXPECT_OUTPUT}")
endfunction()

reprise_test_own_kernel(standin own_kernel_standin)
if(TARGET reprise_example_own_kernel)
  reprise_test_own_kernel(cuda reprise_example_own_kernel)
endif()
