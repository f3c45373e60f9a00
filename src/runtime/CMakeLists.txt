reprise_add_library(runtime
  affinity.cc block_pool.cc block_pool_reclaim.cc buffer.cc capture_state.cc copy.cc device.cc
  device_state.cc enqueue.cc event.cc fence.cc graph.cc graph_cache.cc graph_state.cc
  host_copy.cc host_function.cc log.cc plugin.cc pool.cc registry.cc status.cc stream.cc
  stream_state.cc temporaries.cc tensor.cc)
target_link_libraries(reprise_runtime
  PUBLIC absl::function_ref absl::inlined_vector absl::span absl::status absl::statusor
         absl::strings
  PRIVATE absl::cleanup absl::cord absl::flat_hash_map absl::flat_hash_set absl::hash
          spdlog::spdlog PkgConfig::hwloc Threads::Threads ${CMAKE_DL_LIBS})
# One unit compiles in a fraction of the time, and lets the hot paths inline across files.
set_target_properties(reprise_runtime PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(log.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
