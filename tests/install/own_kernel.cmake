# Builds one program for all four vendors. A second has the SDKs that the first cannot also take.
include("${SOURCE}/tests/support/commands.cmake")

build_example(own_kernel "own kernel" "-DCOREX_ROOT=${SDKS}/corex" "-DMUSA_ROOT=${SDKS}/musa4"
              "-DQY_ROOT=${SDKS}/qy" "-DCUDAToolkit_ROOT=${SDKS}/cuda")
build_example(own_kernel own_kernel_2 "-DMUSA_ROOT=${SDKS}/musa5" -DREPRISE_WITH_COREX=OFF
              -DREPRISE_WITH_QY=OFF -DREPRISE_WITH_CUDA=${HAVE_CUDA} "-DCUDAToolkit_ROOT=${CUDA_ROOT}")

run_and_fail("${SCRATCH}/own_kernel_2/own_kernel" cpu)
expect("LaunchAddOne was not built for cpu:0")
run_and_fail("${CMAKE_COMMAND}" -E env "REPRISE_PLUGIN_PATH=${BUILD}/standin/qy"
             "${SCRATCH}/own_kernel_2/own_kernel" qy)
expect("there is no ${SCRATCH}/own_kernel_2/own_kernel.qy.so")
