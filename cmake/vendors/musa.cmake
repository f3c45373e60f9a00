# Moore Threads MUSA.
reprise_describe_sdk(musa
  VARIABLES MUSA_ROOT MUSA_HOME MUSA_PATH
  PATHS /usr/local/musa /opt/musa
  COMPILER mcc
  HEADER musa_runtime.h
  RUNTIME musart
  BLAS mublas
  COLLECTIVES mccl
  LANGUAGE_FLAGS "-x musa -mtgpu"
  ARCHITECTURE_FLAGS --offload-arch=<arch> --cuda-gpu-arch=<arch>
  ARCHITECTURES mp_31 mp_22 mp_21)
