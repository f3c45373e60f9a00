reprise_add_library(decode
  engine/batch_runner.cc engine/generator.cc engine/sequence.cc engine/stop_filter.cc
  models/decoder.cc models/family.cc models/generation_config.cc models/memory_plan.cc
  models/model.cc models/model_config.cc models/rope.cc models/sizes.cc models/tensor_names.cc
  models/weight_reader.cc models/weights.cc)
target_link_libraries(reprise_decode PUBLIC reprise::ops
                      PRIVATE absl::str_format nlohmann_json::nlohmann_json)
add_subdirectory(chat)
add_subdirectory(checkpoint)
add_subdirectory(tokenizer)
