# Denglin QY. The QY_ variables name the parent of sdk/, and the SDK's env.sh sets SDK_DIR.
reprise_describe_sdk(qy
  VARIABLES QY_ROOT QY_HOME QY_PATH SDK_DIR
  PATHS /usr/local/denglin /dl
  SUBDIRECTORY sdk
  COMPILER dlcc
  HEADER cuda_runtime.h
  RUNTIME curt
  BLAS cublas
  COLLECTIVES nccl
  LANGUAGE_FLAGS "-x cuda --cuda-path=<root>"
  ARCHITECTURE_FLAGS --cuda-gpu-arch=<arch> --offload-arch=<arch>
  ARCHITECTURES dlgput64 dlgpux64)
