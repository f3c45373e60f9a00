reprise_add_library(ops weight.cc)
target_link_libraries(reprise_ops PUBLIC reprise::runtime PRIVATE absl::synchronization)
