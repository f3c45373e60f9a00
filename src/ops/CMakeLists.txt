reprise_add_library(ops
  arguments.cc attention.cc capture_set_up.cc checksum.cc convert.cc embed.cc fill_normal.cc
  graph_trial.cc inventory.cc launcher.cc linear.cc matmul.cc norm.cc sample.cc weight.cc)
target_link_libraries(reprise_ops PUBLIC reprise::runtime)
set_target_properties(reprise_ops PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
