// One token of the gated delta rule, from the convolution to the output's gate. A block holds a
// head's state in registers, and can load it before the token exists. While heads are too few to
// fill the device, a cluster shares each one, and its first block applies the norm.
#ifndef REPRISE_GPU_KERNELS_DELTA_STEP_H_
#define REPRISE_GPU_KERNELS_DELTA_STEP_H_

#include <algorithm>
#include <cstdint>

#include "gpu/kernels/conv_window.h"

namespace reprise::gpu {

inline constexpr int kStepThreads = 256;  // At most.

// The elements of q, k and v that a thread fetches.
template <int kKeyLimit>
inline constexpr int kStepInputs = (2 * kKeyLimit + backend::kMaxDeltaHeadSize) / kStepThreads;

// The rows of the state that a thread holds at once.
template <int kKeyLimit, int kCluster>
inline constexpr int kStepRows = kCluster > 1 ? 1 : 512 / kKeyLimit;

// A block stages q and k, each padded to kKeyLimit, and then v. This is the column of qkv that goes
// to `index` there, or -1.
template <int kKeyLimit>
__device__ __forceinline__ int StagedColumn(const backend::DeltaParams& params,
                                            const backend::DeltaColumns& columns, int index) {
  const int value = index - 2 * kKeyLimit;
  if (value >= 0) return value < params.value_size ? columns.value + value : -1;
  if (index % kKeyLimit >= params.key_size) return -1;
  return (index < kKeyLimit ? columns.query : columns.key) + index % kKeyLimit;
}

struct StepArgs {
  backend::DeltaParams params;
  int resident_blocks;
};

// Blocks start and end in waves, and would leave memory idle while they compute. So each asks for
// the start of the state of the block that will take its place.
template <class Schedule>
__device__ __forceinline__ void PrefetchState(const backend::DeltaParams& params, int slot,
                                              int head) {
  constexpr int kMostBytes = 32 << 10;
  if (!backend::HasSlot(params.batch, slot)) return;
  const float* const state = backend::DeltaState(params, slot, head);
  const int bytes = params.key_size * params.value_size * static_cast<int>(sizeof(float));
  if ((reinterpret_cast<uintptr_t>(state) | bytes) % sizeof(uint4) != 0) return;
  Schedule::Prefetch(state, min(bytes, kMostBytes));
}

template <class Schedule, class T, int kKeyLimit, int kCluster>
__global__ __launch_bounds__(kStepThreads, 2) void DeltaStep(const StepArgs args) {
  const backend::DeltaParams& params = args.params;
  constexpr int kInputs = kStepInputs<kKeyLimit>;
  constexpr int kRows = kStepRows<kKeyLimit, kCluster>;
  constexpr int kStaged = 2 * kKeyLimit + backend::kMaxDeltaHeadSize;
  using State = StateRows<kKeyLimit, kRows>;
  __shared__ float4 staged_vectors[kStaged / 4];
  __shared__ float results[backend::kMaxDeltaHeadSize];
  Schedule::ReleaseNext();
  float* gathered = results;
  if constexpr (kCluster > 1) {
    Schedule::SynchronizeCluster();  // The first block's memory exists once it has started.
    gathered = Schedule::InFirstBlock(results);
  }

  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const int rank = static_cast<int>(blockIdx.x) % kCluster;
  const int row = static_cast<int>(blockIdx.x) / kCluster / params.value_heads;
  const int head = static_cast<int>(blockIdx.x) / kCluster % params.value_heads;
  if (!params.batch.history_is_settled) {
    // No block has asked for the states of the first wave.
    if (thread == 0 && rank == 0 && static_cast<int>(blockIdx.x) < args.resident_blocks) {
      PrefetchState<Schedule>(params, Schedule::Guess(params.batch.slots + row), head);
    }
    Schedule::WaitForPrevious();
  }
  const int position = params.batch.positions[row];
  const int slot = params.batch.slots[row];
  const unsigned successor = blockIdx.x + args.resident_blocks;
  const bool prefetches = kCluster == 1 && thread == 0 && successor < gridDim.x;
  const int later_slot = prefetches ? params.batch.slots[successor / params.value_heads] : -1;
  const bool has_output = rank == 0 && thread < params.value_size;
  const int output = head * params.value_size + thread;
  if (position < 0 || !backend::HasSlot(params.batch, slot)) {
    Schedule::WaitForPrevious();
    if (has_output) {
      RowOf<T>(params.out, row)[output] = FromFloat<T>(position < 0 ? 0 : NotANumber());
    }
    return;
  }

  float* const kept = backend::DeltaState(params, slot, head);
  const int teams = threads / kTeamLanes;
  State state(params, rank * teams + thread / kTeamLanes, teams);
  const auto load_state = [&] {
    if (position == 0) {
      state.Fill(0);
    } else {
      state.template Load<Schedule>(kept);
    }
  };
  load_state();
  const T gain = has_output && params.norm != nullptr ? static_cast<const T*>(params.norm)[thread]
                                                      : FromFloat<T>(1);
  const backend::DeltaColumns head_columns = backend::ColumnsOfHead(params, head);
  int columns[kInputs];
#pragma unroll
  for (int i = 0; i < kInputs; ++i) {
    columns[i] = StagedColumn<kKeyLimit>(params, head_columns, thread + i * threads);
  }
  const bool gated = params.gate.data != nullptr;
  // The last threads have the least to fetch, so they work out the gates for all.
  const bool has_gate = thread >= threads - 2;
  const bool is_decay = thread == threads - 2;
  T inputs[kInputs] = {};
  T gate = FromFloat<T>(0);
  float given = 0;
  const auto load_token = [&] {
#pragma unroll
    for (int i = 0; i < kInputs; ++i) inputs[i] = RowOf<T>(params.qkv, row)[max(columns[i], 0)];
    if (has_output && gated) gate = RowOf<T>(params.gate, row)[output];
    const backend::Rows rows = is_decay ? params.a : params.b;
    if (has_gate) given = LoadAs(params.ab_dtype, rows.data, row * rows.stride + head);
  };
  // A block that has already waited need not make a second trip to memory for the token.
  if (!params.batch.history_is_settled) load_token();
  const backend::DeltaGates gates(params, head);
  const bool convolves = params.conv.weight != nullptr;
  ConvStep<T, kInputs> conv = {};
  if (convolves) conv.SumHistory(params.conv, slot, position, columns);
  if (prefetches) {
    PrefetchState<Schedule>(params, later_slot, static_cast<int>(successor % params.value_heads));
  }

  Schedule::WaitForPrevious();
  if (params.batch.history_is_settled) load_token();
  __shared__ float decay_and_beta[2];
  if (has_gate) {
    decay_and_beta[is_decay ? 0 : 1] = is_decay ? expf(gates.LogDecay(given)) : gates.Beta(given);
  }
  auto* const staged = reinterpret_cast<float*>(staged_vectors);
  // Of the heads that share a query and key, the first keeps them for the convolution.
  const bool keeps_all = head % (params.value_heads / params.key_heads) == 0;
#pragma unroll
  for (int i = 0; i < kInputs; ++i) {
    const int index = thread + i * threads;
    if (convolves && columns[i] >= 0) {
      if (rank == 0 && (keeps_all || index >= 2 * kKeyLimit)) {
        backend::ConvStateRow(params.conv, slot, position)[columns[i]] = ToFloat(inputs[i]);
      }
      inputs[i] = conv.Output(params.conv, i, inputs[i]);
    }
    if (index < kStaged) staged[index] = columns[i] >= 0 ? ToFloat(inputs[i]) : 0;
  }
  __syncthreads();

  const float* const query = staged;
  const float* const key = staged + kKeyLimit;
  const float* const value = staged + 2 * kKeyLimit;
  const auto total = [](float part) { return LaneReduce<kTeamLanes>(part); };
  const float query_factor =
      params.scale * backend::QkFactor(params, total(State::Dot(query, query)));
  const float key_factor = backend::QkFactor(params, total(State::Dot(key, key)));
#pragma unroll 1
  for (int done = kRows * teams;; done += kRows * teams) {
    state.Scale(decay_and_beta[0]);
    float changes[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const float wanted = value[min(state.row(r), params.value_size - 1)];
      changes[r] =
          decay_and_beta[1] * (wanted - key_factor * total(state.Dot(r, key))) * key_factor;
    }
    state.AddOuter(changes, key);
    if constexpr (kCluster == 1) state.Store(kept);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const float result = query_factor * total(state.Dot(r, query));
      if (thread % kTeamLanes == 0 && state.row(r) < params.value_size) {
        gathered[state.row(r)] = result;
      }
    }
    if (kCluster > 1 || done >= params.value_size) break;
    state.MoveOn();
    load_state();
  }
  // A cluster's barrier would wait for the state's stores, so they come after it.
  if constexpr (kCluster > 1) {
    Schedule::SynchronizeCluster();
    state.Store(kept);
  } else {
    __syncthreads();
  }

  if (rank != 0) return;
  float squares = 0;
  for (int i = thread % kGroupLanes; i < params.value_size; i += kGroupLanes) {
    squares = fmaf(results[i], results[i], squares);
  }
  squares = LaneReduce(squares);
  if (!has_output) return;
  float result = results[thread];
  if (params.norm != nullptr) {
    result *=
        rsqrtf(__fdividef(squares, static_cast<float>(params.value_size)) + params.norm_epsilon) *
        ToFloat(gain);
  }
  if (gated) result *= FastSilu(ToFloat(gate));
  RowOf<T>(params.out, row)[output] = FromFloat<T>(result);
}

template <class Schedule, class T, int kKeyLimit>
backend::Result LaunchStepOf(const backend::DeltaParams& params,
                             const backend::KernelContext& context) {
  constexpr int kCluster = Schedule::kMaxCluster;
  const int64_t heads = int64_t{params.batch.sequences} * params.value_heads;
  const StepArgs args = {params, 2 * context.properties->multiprocessors};
  if constexpr (kCluster > 1) {
    constexpr int kTeams = kStepThreads / kTeamLanes;
    if (params.value_size > kTeams && params.value_size <= kCluster * kTeams &&
        heads * kCluster <= args.resident_blocks) {
      return Schedule::Launch(&DeltaStep<Schedule, T, kKeyLimit, kCluster>,
                              {GridFor(heads * kCluster), kStepThreads, kCluster}, context.stream,
                              args);
    }
  }
  const int for_state = DivideUp(params.value_size, kStepRows<kKeyLimit, 1>) * kTeamLanes;
  const int for_inputs = DivideUp(2 * kKeyLimit + params.value_size, kStepInputs<kKeyLimit>);
  const int threads =
      WholeWarps(std::min(std::max(for_state, for_inputs), kStepThreads), *context.properties);
  return Schedule::Launch(&DeltaStep<Schedule, T, kKeyLimit, 1>, {GridFor(heads), threads},
                          context.stream, args);
}

template <class Schedule>
backend::Result LaunchDeltaStep(const backend::DeltaParams& params,
                                const backend::KernelContext& context) {
  return VisitFloatType(params.dtype, [&](auto element) {
    using T = decltype(element);
    return VisitKeyLimit(params, [&](auto limit) {
      return LaunchStepOf<Schedule, T, decltype(limit)::value>(params, context);
    });
  });
}

template <class Schedule>
void AddDeltaStep(backend::KernelTable& table) {
  table.delta_step = {&LaunchDeltaStep<Schedule>,
                      [](const backend::DeltaParams& params, const DeviceProperties& device) {
                        return Schedule::RunsOn(device) && backend::IsDecodeStep(params.batch);
                      }};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_DELTA_STEP_H_
