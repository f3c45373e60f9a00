file(GLOB sources CONFIGURE_DEPENDS *.cc)
reprise_add_library(ops ${sources})
target_link_libraries(reprise_ops PUBLIC reprise::runtime)
set_target_properties(reprise_ops PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
