reprise_add_library(runtime log.cc status.cc)
target_link_libraries(reprise_runtime
  PUBLIC absl::function_ref absl::inlined_vector absl::span absl::status absl::statusor
         absl::strings
  PRIVATE absl::btree absl::cleanup absl::cord absl::flat_hash_map absl::flat_hash_set absl::hash
          absl::synchronization spdlog::spdlog PkgConfig::hwloc Threads::Threads ${CMAKE_DL_LIBS})
