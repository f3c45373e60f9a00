reprise_add_test_program(tokenizer_test text_stream_test.cc tokenizer_test.cc)
target_compile_definitions(tokenizer_test PRIVATE
                           "REPRISE_TOKENIZER_DATA=\"${CMAKE_CURRENT_SOURCE_DIR}/data\"")
target_link_libraries(tokenizer_test PRIVATE reprise::decode nlohmann_json::nlohmann_json)
reprise_add_test(tokenizer SUITE decode BACKENDS cpu COMMAND tokenizer_test)
