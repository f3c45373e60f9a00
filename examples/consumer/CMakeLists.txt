# A stand-alone project that uses an installed Reprise:
#   cmake -S examples/consumer -B build-consumer -DCMAKE_PREFIX_PATH=<prefix>
cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES CXX)

find_package(reprise 0.1 REQUIRED COMPONENTS ops)

add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE reprise::ops)
