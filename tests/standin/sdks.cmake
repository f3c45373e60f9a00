# The stand-in SDKs. README.md explains the keywords.
set(after_cuda_10 StubLibrary UnsupportedPtxVersion ExternalDevice)
set(after_cuda_11 Contained TensorMemoryLeak MpsClientTerminated)

reprise_add_standin(cuda BACKEND cuda TITLE "CUDA 13" VERSION 13000
  LIBRARY_FOLDER lib64 RUNTIME libcudart.so.13 BLAS libcublas.so.13 COLLECTIVES libnccl.so.2
  COMPILER nvcc LANGUAGE cu HOST_FLAG_PREFIX -Xcompiler=
  ARCHITECTURE_FLAGS -gencode=arch=compute_ ARCHITECTURES 75 80 90
  ARCHITECTURE 80 LANES 32 SHARED_KIB 48
  HAS HOST_FUNC EXCHANGE_MODE CAPTURE_INFO_OF_7 INSTANTIATE_WITH_FLAGS UPDATE_WITH_INFO BF16
      COMPUTE_TYPE BLAS_V2 BLAS_OF_11 BLAS_BATCHES CCL_AVERAGE CCL_BF16 CCL_CAPTURE=kWorks)

reprise_add_standin(corex BACKEND corex TITLE CoreX VERSION 10020
  LIBRARY_FOLDER lib64 RUNTIME libcudart.so.10.2 BLAS libcublas.so.10 COLLECTIVES libnccl.so.2
  COMPILER clang++ LANGUAGE ivcore REQUIRED_FLAGS --cuda-path=<root> MACROS __ILUVATAR__
  ARCHITECTURE_FLAGS --cuda-gpu-arch= ARCHITECTURES ivcore10 ivcore11
  ARCHITECTURE 71 LANES 64 SHARED_KIB 48 WIDEST_REPLAY 65536
  HAS HOST_FUNC EXCHANGE_MODE CAPTURE_INFO_OF_3 INSTANTIATE_WITH_LOG UPDATE_WITH_NODE BLAS_V2
      BLAS_BATCHES BLAS_FUSSY CCL_AVERAGE CCL_CAPTURE=kRefused
  LACKS_STATUSES ${after_cuda_10} ${after_cuda_11})

# Nothing public shows that QY has CUDA 11.7's capture ids, graph update or batched GEMM, so this
# one does not.
reprise_add_standin(qy BACKEND qy TITLE QY VERSION 11070 SUBDIRECTORY sdk
  LIBRARY_FOLDER lib RUNTIME libcurt.so BLAS libcublas.so COLLECTIVES libnccl.so
  COMPILER dlcc LANGUAGE cuda REQUIRED_FLAGS --cuda-path=<root>
  ARCHITECTURE_FLAGS --cuda-gpu-arch= --offload-arch= ARCHITECTURES dlgput64 dlgpux64
  ARCHITECTURE 70 LANES 32 SHARED_KIB 64
  HAS HOST_FUNC INSTANTIATE_WITH_LOG BF16 COMPUTE_TYPE BLAS_V2 BLAS_OF_11 BLAS_FUSSY
      CCL_CAPTURE=kLost
  LACKS_STATUSES ${after_cuda_11})

set(musa BACKEND musa LIBRARY_FOLDER lib BLAS libmublas.so.1 COLLECTIVES libmccl.so.2
  COMPILER mcc LANGUAGE musa REQUIRED_FLAGS -mtgpu MACROS __MUSACC__
  ARCHITECTURE_FLAGS --offload-arch= --cuda-gpu-arch= ARCHITECTURES mp_21 mp_22 mp_31
  BLAS_LEAST_OUTPUTS 8
  LACKS_STATUSES StubLibrary UnsupportedPtxVersion ${after_cuda_11} ARCH_MISMATCH LICENSE_ERROR
  RENAMES cublas_v2=mublas cublas=mublas CUBLAS=MUBLAS cuda=musa Cuda=Musa CUDA=MUSA
          nccl=mccl NCCL=MCCL
          nv_bfloat16=mt_bfloat16 STATUS_NOT_SUPPORTED=STATUS_NOT_IMPLEMENTED
          STATUS_ALLOC_FAILED=STATUS_MEMORY_ERROR STATUS_NOT_INITIALIZED=STATUS_INVALID_HANDLE)

reprise_add_standin(musa4 ${musa} TITLE "MUSA 4" VERSION 40300 RUNTIME libmusart.so.4
  ARCHITECTURE 22 LANES 128 SHARED_KIB 72
  HAS HOST_FUNC CAPTURE_INFO_OF_6=musaStreamGetCaptureInfo_v2 INSTANTIATE_WITH_LOG BF16 COMPUTE_TYPE
      BLAS_BATCHES BLAS_FUSSY CCL_AVERAGE CCL_CAPTURE=kRefused)

reprise_add_standin(musa5 ${musa} TITLE "MUSA 5" VERSION 50100 RUNTIME libmusart.so.5
  ARCHITECTURE 31 LANES 32 SHARED_KIB 48
  HAS HOST_FUNC EXCHANGE_MODE CAPTURE_INFO_OF_6=musaStreamGetCaptureInfo UPDATE_WITH_INFO BF16
      COMPUTE_TYPE BLAS_BATCHES BLAS_FUSSY CCL_AVERAGE CCL_BF16 CCL_CAPTURE=kWorks)

# The made-up vendor of examples/own_vendor. It has no BLAS, and no call that Reprise can do without.
reprise_add_standin(acme BACKEND acme TITLE Acme VERSION 1000
  LIBRARY_FOLDER lib RUNTIME libacmert.so.1
  COMPILER acmecc LANGUAGE acme ARCHITECTURE_FLAGS --target-card= ARCHITECTURES anvil
  ARCHITECTURE 10 LANES 64 SHARED_KIB 32
  LACKS_STATUSES ${after_cuda_10} ${after_cuda_11}
  RENAMES cuda=acme Cuda=Acme CUDA=ACME)
