reprise_add_library(decode ../ops/weight.cc)
target_link_libraries(reprise_decode PUBLIC reprise::ops)
add_subdirectory(checkpoint)
add_subdirectory(tokenizer)
