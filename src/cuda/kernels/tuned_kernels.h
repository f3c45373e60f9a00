// Each of NVIDIA's own kernel files' way into the tuned table.
#ifndef REPRISE_CUDA_KERNELS_TUNED_KERNELS_H_
#define REPRISE_CUDA_KERNELS_TUNED_KERNELS_H_

#include <optional>

#include "cuda/kernels/overlapped.h"
#include "gpu/kernels/elements.h"
#include "reprise/backend/kernels.h"

namespace reprise::gpu {

inline bool FitsTensorCores(const backend::AttentionParams& params,
                            const DeviceProperties& device) {
  return Overlapped::RunsOn(device) && params.dtype != DType::kF32 &&
         params.rotary_size % 16 == 0 &&
         HasVectorRows(params.dtype, params.head_size,
                       {params.gate,
                        params.qkv,
                        params.out,
                        {params.keys, params.page_stride},
                        {params.values, params.page_stride}});
}

// Compute capability 12 allows a block only 99 KiB of shared memory.
inline bool HasRoomForLargeBlocks(const DeviceProperties& device) {
  return device.architecture < 120;
}

// Linear's blocks are small up to this many rows, and beyond it need all the shared memory.
inline constexpr int kSkinnyRows = 16;

// The chunked delta rule for 16-bit inputs.
void AddDeltaOnTensorCores(backend::KernelTable& table);

// Defined where the toolkit can build hopper/.
void AddHopperAttention(backend::KernelTable& table);
void AddHopperProducts(backend::KernelTable& table);
bool AcceptsStagedLinear(const backend::LinearParams& params, const DeviceProperties& device);
backend::Result LaunchStagedLinear(const backend::LinearParams& params,
                                   const backend::KernelContext& context);
// For many rows of an encoded weight. It takes no norm, and ignores any here.
bool SuitsEncodedGemm(const backend::LinearParams& params, const DeviceProperties& device);

backend::Result LaunchEncodedGemm(const backend::LinearParams& params,
                                  const backend::KernelContext& context);
bool SuitsEncodedGemm(const backend::GroupedMatmulParams& params, const DeviceProperties& device);
backend::Result LaunchEncodedGemm(const backend::GroupedMatmulParams& params,
                                  const backend::KernelContext& context);
// These launch nothing, and return nothing, unless a cluster for each row suits the call.
std::optional<backend::Result> TryInClusters(const backend::SoftmaxParams& params,
                                             const backend::KernelContext& context);
std::optional<backend::Result> TryInClusters(const backend::GroupNormParams& params,
                                             const backend::KernelContext& context);

// For a decode step that FitsTensorCores.
size_t GroupedDecodeScratch(const backend::AttentionParams& params, const DeviceProperties& device);
backend::Result LaunchGroupedDecode(const backend::AttentionParams& params,
                                    const backend::KernelContext& context);

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_TUNED_KERNELS_H_
