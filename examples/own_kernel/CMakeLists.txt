# Part of Reprise's own build, and also a stand-alone project that uses an installed Reprise:
#   cmake -S examples/own_kernel -B build-own-kernel -DCMAKE_PREFIX_PATH=<prefix>
cmake_minimum_required(VERSION 3.16...3.25)
project(own_kernel LANGUAGES CXX)

if(NOT TARGET reprise::ops)
  find_package(reprise 0.1 REQUIRED COMPONENTS ops)
endif()

add_executable(own_kernel main.cc)
target_link_libraries(own_kernel PRIVATE reprise::ops)
reprise_add_kernels(own_kernel SOURCES add_one.cu)
