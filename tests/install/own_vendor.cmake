# Adds a vendor out of tree, and runs an installed program and the stream tests on it.
include("${SOURCE}/tests/support/commands.cmake")

build_example(own_vendor own_vendor "-DACME_ROOT=${SDKS}/acme")
run("${CMAKE_COMMAND}" --install "${SCRATCH}/own_vendor" --prefix "${SCRATCH}/acme")
set(on_acme "${CMAKE_COMMAND}" -E env "REPRISE_PLUGIN_PATH=${SCRATCH}/acme/lib/reprise"
            REPRISE_TEST_DEVICE=acme)
run(${on_acme} "${SCRATCH}/consumer/consumer")
expect("acme:0 replayed: 4 10" "acme:0 replayed: 8 20")
run(${on_acme} "${BUILD}/tests/bin/reprise_conformance_runtime" --gtest_filter=Streams.*:Events.*)
expect("OK ] Streams.")
