// Embedding lookup.
#ifndef REPRISE_GPU_KERNELS_EMBED_H_
#define REPRISE_GPU_KERNELS_EMBED_H_

#include <climits>
#include <cstring>
#include <type_traits>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/schedule.h"

namespace reprise::gpu {

inline constexpr int kEmbedThreads = 128;
inline constexpr int kEmbedGroups = kEmbedThreads / kGroupLanes;
inline constexpr int kEmbedLoads = 4;
inline constexpr int64_t kEmbedTile = int64_t{kGroupLanes} * kEmbedLoads;

// Replaces each element of a Unit with what `change` makes of it and its match in `other`.
template <class T, class Unit, class Change>
__device__ __forceinline__ void ChangeElements(Unit& unit, const Unit& other,
                                               const Change& change) {
  constexpr int kSize = std::is_same_v<Unit, T> ? 1 : kVectorSize<T>;
  T elements[2][kSize];
  memcpy(static_cast<void*>(elements[0]), &unit, sizeof(Unit));
  memcpy(static_cast<void*>(elements[1]), &other, sizeof(Unit));
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    elements[0][i] = FromFloat<T>(change(ToFloat(elements[0][i]), ToFloat(elements[1][i])));
  }
  memcpy(static_cast<void*>(&unit), elements[0], sizeof(Unit));
}

// Each group of lanes moves one tile of one row. A Unit is a vector, or else one element.
template <class Schedule, class T, class Unit>
__global__ __launch_bounds__(kEmbedThreads) void EmbedRows(const backend::EmbedParams params) {
  Schedule::ReleaseNext();
  const int64_t units = params.width / (std::is_same_v<Unit, T> ? 1 : kVectorSize<T>);
  const auto tiles = static_cast<unsigned>(DivideUp(units, kEmbedTile));
  const unsigned group = blockIdx.x * kEmbedGroups + threadIdx.x / kGroupLanes;
  const int64_t row = group / tiles;
  if (row >= params.rows) return;
  const int64_t first = group % tiles * kEmbedTile + threadIdx.x % kGroupLanes;
  const bool learned = params.positions != nullptr;
  const int64_t token = params.tokens[row];
  const int64_t position = learned ? params.positions[row] : 0;
  const auto load = [&](const void* table, int64_t entry, Unit* into) {
#pragma unroll
    for (int64_t i = 0; i < kEmbedLoads; ++i) {
      const int64_t unit = first + i * kGroupLanes;
      if (unit < units) into[i] = static_cast<const Unit*>(table)[entry * units + unit];
    }
  };

  Unit values[kEmbedLoads] = {};
  if (token < 0 || position < 0) {
    // A padding row.
  } else if (token >= params.vocabulary || (learned && position >= params.position_count)) {
#pragma unroll
    for (Unit& value : values) {
      ChangeElements<T>(value, value, [](float, float) { return NotANumber(); });
    }
  } else {
    if (params.table != nullptr) {
      load(params.table, token, values);
    } else if constexpr (std::is_same_v<Unit, T>) {
      const backend::EncodedWeight entry = params.encoded.FromRow(token);
#pragma unroll
      for (int64_t i = 0; i < kEmbedLoads; ++i) {
        const int64_t column = first + i * kGroupLanes;
        values[i] =
            FromFloat<T>(backend::WeightAt(entry, static_cast<int>(column < units ? column : 0)));
      }
    }
    if (learned) {
      Unit added[kEmbedLoads] = {};
      load(params.position_table, position, added);
#pragma unroll
      for (int i = 0; i < kEmbedLoads; ++i) {
        ChangeElements<T>(values[i], added[i], [](float a, float b) { return a + b; });
      }
    }
  }
  auto* out = reinterpret_cast<Unit*>(RowOf<T>(params.out, row));
#pragma unroll
  for (int64_t i = 0; i < kEmbedLoads; ++i) {
    if (first + i * kGroupLanes < units) out[first + i * kGroupLanes] = values[i];
  }
}

template <class Schedule>
backend::Result LaunchEmbed(const backend::EmbedParams& params,
                            const backend::KernelContext& context) {
  return VisitFloatType(params.dtype, [&](auto element) {
    using T = decltype(element);
    constexpr int64_t kBytes = sizeof(T);
    const bool vectors = params.table != nullptr &&
                         IsVectorAligned(params.table, params.width * kBytes) &&
                         IsVectorAligned(params.position_table) &&
                         IsVectorAligned(params.out.data, params.out.stride * kBytes);
    const int64_t tiles = DivideUp(params.width / (vectors ? kVectorSize<T> : 1), kEmbedTile);
    const auto blocks = static_cast<unsigned>(DivideUp<int64_t>(params.rows * tiles, kEmbedGroups));
    // It never starts early: that is what settles the history for the rest of the step.
    return Schedule::Launch(vectors ? &EmbedRows<Schedule, T, uint4> : &EmbedRows<Schedule, T, T>,
                            {blocks, kEmbedThreads, 1, /*overlap=*/false}, context.stream, params);
  });
}

template <class Schedule>
void AddEmbedKernel(backend::KernelTable& table) {
  table.embed = {&LaunchEmbed<Schedule>,
                 [](const backend::EmbedParams& params, const DeviceProperties& device) {
                   return Schedule::RunsOn(device) &&
                          params.rows * DivideUp(params.width, kEmbedTile) <= INT_MAX;
                 }};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_EMBED_H_
