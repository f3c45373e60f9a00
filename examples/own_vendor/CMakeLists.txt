# Plug-ins for a made-up vendor, built against an installed Reprise. See docs/vendors/adding.md.
#   cmake -S examples/own_vendor -B build-acme -DCMAKE_PREFIX_PATH=<prefix> -DACME_ROOT=<sdk>
cmake_minimum_required(VERSION 3.16...3.25)
project(reprise_acme LANGUAGES CXX)

find_package(reprise 0.1 REQUIRED)

reprise_describe_sdk(acme
  VARIABLES ACME_ROOT
  PATHS /opt/acme
  COMPILER acmecc
  HEADER acme_runtime.h
  RUNTIME acmert
  LANGUAGE_FLAGS "-x acme"
  ARCHITECTURE_FLAGS --target-card=<arch>
  ARCHITECTURES anvil
  INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include")

set(REPRISE_WITH_ACME ON)
reprise_add_backend(acme QUIRKS . DESTINATION lib/reprise)
