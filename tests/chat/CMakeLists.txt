# The expected values come from scripts/make_chat_fixtures.py.
reprise_add_test_program(chat_test chat_test.cc limits_test.cc load_test.cc)
target_compile_definitions(chat_test PRIVATE
                           "REPRISE_CHAT_EXPECTED=\"${CMAKE_CURRENT_SOURCE_DIR}/expected.json\"")
target_link_libraries(chat_test PRIVATE reprise::decode nlohmann_json::nlohmann_json
                      Threads::Threads)
reprise_add_test(chat SUITE decode BACKENDS cpu COMMAND chat_test --gtest_filter=-RealModels.*)
reprise_add_test(chat.real_model.smollm2 SUITE decode BACKENDS cpu
                 COMMAND chat_test --gtest_filter=RealModels.smollm2)
