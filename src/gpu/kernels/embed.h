// Embedding lookup.
#ifndef REPRISE_GPU_KERNELS_EMBED_H_
#define REPRISE_GPU_KERNELS_EMBED_H_

#include <climits>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/schedule.h"

namespace reprise::gpu {

inline constexpr int kEmbedThreads = 256;

// One element a thread, since a decode step waits for this kernel's latency and not its bandwidth.
template <class Schedule>
__global__ __launch_bounds__(kEmbedThreads) void EmbedRows(const backend::EmbedParams params) {
  Schedule::ReleaseNext();
  const auto tiles = static_cast<unsigned>(DivideUp<int64_t>(params.width, kEmbedThreads));
  const int64_t row = blockIdx.x / tiles;
  const int64_t column = int64_t{blockIdx.x % tiles} * kEmbedThreads + threadIdx.x;
  if (column >= params.width) return;
  const bool learned = params.positions != nullptr;
  const int64_t token = params.tokens[row];
  const int64_t position = learned ? params.positions[row] : 0;
  float value = 0;
  if (token < 0 || position < 0) {
    // A padding row.
  } else if (token >= params.vocabulary || (learned && position >= params.position_count)) {
    value = NotANumber();
  } else {
    value = LoadAs(params.dtype, params.table, token * params.width + column);
    if (learned) {
      value += LoadAs(params.dtype, params.position_table, position * params.width + column);
    }
  }
  StoreAs(params.dtype, params.out.data, row * params.out.stride + column, value);
}

inline int64_t EmbedBlocks(const backend::EmbedParams& params) {
  return params.rows * DivideUp<int64_t>(params.width, kEmbedThreads);
}

template <class Schedule>
void AddEmbedKernel(backend::KernelTable& table) {
  table.embed = {[](const backend::EmbedParams& params, const backend::KernelContext& context) {
                   // It never starts early: that is what settles the history for the rest of the
                   // step.
                   const LaunchShape shape = {static_cast<unsigned>(EmbedBlocks(params)),
                                              kEmbedThreads, 1, /*overlap=*/false};
                   return Schedule::Launch(&EmbedRows<Schedule>, shape, context.stream, params);
                 },
                 [](const backend::EmbedParams& params, const DeviceProperties& device) {
                   return Schedule::RunsOn(device) && EmbedBlocks(params) <= INT_MAX;
                 }};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_EMBED_H_
