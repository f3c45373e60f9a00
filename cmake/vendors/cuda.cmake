# NVIDIA. Reprise's own cuda plug-ins use CMake's CUDA language; this serves reprise_add_kernels.
reprise_describe_sdk(cuda
  VARIABLES CUDAToolkit_ROOT CUDA_PATH CUDA_HOME
  PATHS /usr/local/cuda
  # CoreX is often in CUDA_HOME, with an nvcc that only prints a version.
  FOREIGN_FILES release-corex.txt bin/ixsmi
  COMPILER nvcc
  HEADER cuda_runtime.h
  RUNTIME cudart
  BLAS cublas
  COLLECTIVES nccl
  HOST_FLAG_PREFIX -Xcompiler=
  LANGUAGE_FLAGS "-x cu"
  ARCHITECTURE_FLAGS "-gencode=arch=compute_<arch>,code=sm_<arch> -gencode=arch=compute_<arch>,code=compute_<arch>"
  ARCHITECTURES 75 90)
