# Configures the project as users of each vendor would, rightly and wrongly.
include("${SOURCE}/tests/support/commands.cmake")
file(REMOVE_RECURSE "${SCRATCH}")
set(configure "${CMAKE_COMMAND}" -S "${SOURCE}" -B "${SCRATCH}" -G "${GENERATOR}" -C "${SAME_TOOLS}"
              -DREPRISE_BUILD_TESTS=OFF -DREPRISE_BUILD_OPS=OFF -U "WITH_*" -U "*_ARCH*"
              -DREPRISE_WITH_CUDA=OFF -DREPRISE_WITH_COREX=OFF -DREPRISE_WITH_MUSA=OFF
              -DREPRISE_WITH_QY=OFF)
set(with "${CMAKE_COMMAND}" -E env)

# What the probes find in each SDK.
function(expect_forms tree backend)
  file(STRINGS "${TREES}/${tree}/compile_commands.json" output REGEX "reprise_${backend}_driver.dir")
  list(TRANSFORM ARGN PREPEND -DREPRISE_GPU_)
  expect(${ARGN})
endfunction()
expect_forms(three corex INSTANTIATE=2 UPDATE=2 CAPTURE_INFO=1 BLAS=2 BLAS_BATCHES=1
             BLAS_BF16=0 BLAS_WIDE_SUMS=0)
expect_forms(three qy INSTANTIATE=2 UPDATE=0 CAPTURE_INFO=0 BLAS=1 BLAS_BATCHES=0
             BLAS_BF16=1 BLAS_WIDE_SUMS=1)
expect_forms(three musa INSTANTIATE=2 UPDATE=0 CAPTURE_INFO=3 BLAS=1 BLAS_BATCHES=1
             BLAS_BF16=1 BLAS_WIDE_SUMS=0)
expect_forms(musa5 musa INSTANTIATE=1 UPDATE=1 CAPTURE_INFO=2 BLAS=1)

# CoreX 3.2.3, by InfiniRT's name for the option. It keeps the default targets that it knows.
run(${with} "COREX_ROOT=${SDKS}/corex" REPRISE_STANDIN_LANGUAGE=cuda ${configure} -DWITH_ILUVATAR=ON)
expect("corex SDK in ${SDKS}/corex, for ivcore11, ivcore10 --")

run_and_fail(${with} "COREX_ROOT=${SDKS}/corex" ${configure} -DWITH_ILUVATAR=ON -DILUVATAR_ARCH=ivcore99)
expect("cannot compile a kernel" "unsupported architecture in --cuda-gpu-arch=ivcore99")

run_and_fail(${with} "PATH=${SDKS}/musa5/bin:$ENV{PATH}" MUSA_ROOT= MUSA_HOME= MUSA_PATH= ${configure}
             -DWITH_MOORE=ON -DREPRISE_MUSA_FLAGS=-pthread)
expect("${SDKS}/musa5/bin/mcc cannot compile a kernel" "unknown argument -pthread")

# Under AUTO, an SDK that does not work is left out, with the reason.
run(${with} QY_ROOT= QY_HOME= QY_PATH= "SDK_DIR=${SDKS}/qy/sdk" ${configure} -DREPRISE_WITH_QY=AUTO
    -DREPRISE_QY_ARCHITECTURES=sm_70)
expect("leaving out qy, because ${SDKS}/qy/sdk/bin/dlcc cannot compile")

# A vendor of its own, since this machine may have any real SDK in its usual place.
file(WRITE "${SCRATCH}/absent.cmake" "
  cmake_policy(VERSION 3.16...3.25)
  include([[${SOURCE}/cmake/RepriseSdk.cmake]])
  reprise_describe_sdk(acme VARIABLES ACME_ROOT ACME_HOME PATHS [[${SDKS}/nowhere]] COMPILER acmecc
                       HEADER acme_runtime.h RUNTIME absent)
  reprise_find_sdk(acme found)")
run_and_fail(${with} "ACME_HOME=${SDKS}/acme" "${CMAKE_COMMAND}" -DREPRISE_WITH_ACME=ON
             "-DACME_ROOT=${SDKS}/corex" -P "${SCRATCH}/absent.cmake")
expect("REPRISE_WITH_ACME is ON, but no SDK was found. Set one of ACME_ROOT, ACME_HOME"
       "${SDKS}/corex: no bin/acmecc ${SDKS}/acme: no libabsent.so" "${SDKS}/nowhere: no such folder")

# CoreX has an nvcc, and its users put it in CUDA_HOME. A real toolkit further on must be found.
file(WRITE "${SCRATCH}/look-alike/release-corex.txt" "")
file(COPY "${SDKS}/cuda/" DESTINATION "${SCRATCH}/look-alike")
file(WRITE "${SCRATCH}/cuda/CMakeLists.txt" "
  cmake_minimum_required(VERSION 3.16...3.25)
  project(consumer NONE)
  include([[${SOURCE}/cmake/RepriseSdk.cmake]])
  _reprise_set(package INCLUDE_DIR [[${SOURCE}/include]])
  reprise_find_sdk(cuda found)")
run("${CMAKE_COMMAND}" -S "${SCRATCH}/cuda" -B "${SCRATCH}/cuda/build" -G "${GENERATOR}"
    -C "${SAME_TOOLS}" "-DCUDAToolkit_ROOT=${SCRATCH}/look-alike" "-DCUDA_PATH=${SDKS}/cuda")
expect("cuda SDK in ${SDKS}/cuda, for")
