# The checkpoints and expected values come from scripts/make_model_fixtures.py.
add_library(reprise_decode_fixtures INTERFACE)
target_link_libraries(reprise_decode_fixtures INTERFACE reprise::decode
                      nlohmann_json::nlohmann_json)
target_compile_definitions(reprise_decode_fixtures INTERFACE
                           REPRISE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

reprise_add_test_program(reprise_decode_test
  config_test.cc ending_test.cc family_test.cc generator_test.cc load_test.cc reference_test.cc)
target_link_libraries(reprise_decode_test PRIVATE reprise_decode_fixtures)

reprise_add_test(decode.config SUITE decode BACKENDS cpu
                 COMMAND reprise_decode_test --gtest_filter=Config.*)
reprise_add_test(decode.generator SUITE decode BACKENDS cpu standin cuda
                 COMMAND reprise_decode_test --gtest_filter=-Config.*:*Models*:*Famil*:Footprint.*)
reprise_add_test(decode.families SUITE decode BACKENDS cpu standin cuda
                 COMMAND reprise_decode_test --gtest_filter=*Famil*)
reprise_add_test(decode.tiny_models SUITE decode BACKENDS cpu standin cuda
                 COMMAND reprise_decode_test --gtest_filter=Core/TinyModels*)
reprise_add_test(decode.extra_tiny_models SUITE decode BACKENDS cpu cuda
                 COMMAND reprise_decode_test --gtest_filter=Extra/TinyModels*)
reprise_add_test(decode.footprint SUITE decode BACKENDS cpu cuda
                 COMMAND reprise_decode_test --gtest_filter=Footprint.*)
foreach(model smollm2 gpt2)
  reprise_add_test(decode.real_model.${model} SUITE decode BACKENDS cpu cuda
                   COMMAND reprise_decode_test --gtest_filter=RealModels.${model})
endforeach()
