# Iluvatar CoreX. Release 3.2.3 takes `-x cuda`, and later ones may crash on it, so it comes second.
reprise_describe_sdk(corex
  VARIABLES COREX_ROOT COREX_HOME COREX_PATH
  PATHS /usr/local/corex /usr/local/corex-*
  COMPILER clang++
  HEADER cuda_runtime.h
  RUNTIME cudart
  BLAS cublas
  COLLECTIVES nccl
  LANGUAGE_FLAGS "-x ivcore --cuda-path=<root>" "-x cuda --cuda-path=<root>"
  ARCHITECTURE_FLAGS --cuda-gpu-arch=<arch>
  ARCHITECTURES ivcore11 ivcore10 ivcore20)
