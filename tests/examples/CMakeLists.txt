# The own-kernel example on real devices. tests/install runs it on the stand-ins.
set(REPRISE_OWN_KERNEL_OUTPUT "replays: 10 20 30.with x freed: kStaleGraph")
set(REPRISE_OWN_KERNEL_OUTPUT "${REPRISE_OWN_KERNEL_OUTPUT}" PARENT_SCOPE)
if(TARGET own_kernel)
  reprise_add_test(example_own_kernel SUITE graph BACKENDS cuda COMMAND ${CMAKE_COMMAND}
                   -DPROGRAM=$<TARGET_FILE:own_kernel> "-DEXPECTED=${REPRISE_OWN_KERNEL_OUTPUT}"
                   -P "${REPRISE_EXPECT_OUTPUT}")
endif()
