reprise_add_library(decode
  engine/blocking_call.cc engine/decode_loop.cc engine/engine.cc engine/input_block.cc
  engine/page_pool.cc engine/pass_order.cc engine/pass_runner.cc engine/pass_shape.cc
  engine/rank_runner.cc engine/result_ring.cc engine/scheduler.cc engine/sequence.cc
  engine/stop_filter.cc
  models/checkpoint_fit.cc models/code_reader.cc models/coded_module.cc models/decoder.cc
  models/encodings.cc models/family.cc models/generation_config.cc models/memory_plan.cc
  models/model.cc models/model_config.cc models/quantisation_config.cc models/ranks.cc
  models/rope.cc models/rope_config.cc models/share.cc models/sizes.cc models/step_reads.cc
  models/tensor_names.cc models/weight_reader.cc models/weight_source.cc models/weights.cc)
target_link_libraries(reprise_decode PUBLIC reprise::comm
                      PRIVATE absl::hash absl::str_format nlohmann_json::nlohmann_json Threads::Threads)
# The tool and the tests also use parts that the library hides. The archive comes after it.
target_link_libraries(reprise_decode INTERFACE
  $<BUILD_INTERFACE:$<$<BOOL:$<TARGET_PROPERTY:REPRISE_USES_INTERNALS>>:reprise_decode_internals>>)
add_subdirectory(chat)
add_subdirectory(checkpoint)
add_subdirectory(tokenizer)
