// The gated delta rule over chunks of a sequence, in three passes.
//
// Take a chunk that starts from the state S, and let D[i][j] be the product of the decays of tokens
// j + 1 to i, and d[i] that of all its tokens up to i. Token i adds u[i] k[i]^T to the state, where
//   u[i] = beta[i] * (v[i] - d[i] S k[i] - sum over j < i of D[i][j] (k[i] . k[j]) u[j]).
// That is a triangular system whose matrix does not depend on S, so
// 1. the plan pass inverts it for all chunks at once, which gives `solve`;
// 2. the scan pass carries S from chunk to chunk with matrix products alone:
//      u   = solve (v - recall * S k)
//      out = read * S q + scores u
//      S   = decay * S + (write * u) k^T
//    The rows of S are independent, so several blocks share a head. q and k enter as they are
//    stored: their norms and the scale are folded into the plan;
// 3. the last pass applies the norm and the gate, and zeroes the padding.
// No step divides by a decay, so a strong one can only underflow to zero. A padding row counts as
// a token with no decay and a beta of zero.
#ifndef REPRISE_GPU_KERNELS_DELTA_CHUNKS_H_
#define REPRISE_GPU_KERNELS_DELTA_CHUNKS_H_

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/recurrent_parts.h"

namespace reprise::gpu {

struct ChunkArgs {
  backend::DeltaParams params;
  void* plans;  // One for each chunk and value head.
};

template <int kChunk>
REPRISE_HOST_DEVICE backend::SequenceTiles ChunksOf(const backend::DeltaParams& params) {
  return {params.batch.rows, params.batch.sequences, 1, kChunk};
}

struct TokenGates {
  float log_decay, beta;
};

__device__ __forceinline__ TokenGates GatesOfRow(const backend::DeltaParams& params, bool real,
                                                 int row, int head) {
  if (!real) return {0, 0};
  const backend::DeltaGates gates(params, head);
  const float a = LoadAs(params.ab_dtype, params.a.data, row * params.a.stride + head);
  const float b = LoadAs(params.ab_dtype, params.b.data, row * params.b.stride + head);
  return {gates.LogDecay(a), gates.Beta(b)};
}

// A block's task in the scan pass: kValues rows of one head's state, through the chunks of one
// sequence that hold more than padding. The whole block constructs it.
template <int kChunk, int kValues>
struct ScanTask {
  static int64_t Count(const backend::DeltaParams& params) {
    return int64_t{params.batch.sequences} * params.value_heads *
           DivideUp(params.value_size, kValues);
  }

  __device__ __forceinline__ explicit ScanTask(const backend::DeltaParams& params) {
    const backend::RecurrentRows& batch = params.batch;
    const int pieces = DivideUp(params.value_size, kValues);
    const int block = static_cast<int>(blockIdx.x);
    const int sequence = block / pieces / params.value_heads;
    head = block / pieces % params.value_heads;
    first_value = block % pieces * kValues;
    const int slot = batch.slots[sequence];
    const backend::RowRange all = backend::RowsOfSequence(batch.rows, batch.sequences, sequence);
    const backend::RowRange kept = WithoutPadding(batch.positions, all);
    const int skipped = (kept.begin - all.begin) / kChunk;
    rows = {all.begin + skipped * kChunk, kept.end};
    empty = kept.size() == 0;
    fresh = !empty && batch.positions[kept.begin] == 0;
    state = backend::HasSlot(batch, slot) ? backend::DeltaState(params, slot, head) : nullptr;
    first_plan =
        (ChunksOf<kChunk>(params).FirstTile(sequence) + skipped) * params.value_heads + head;
  }

  int head, first_value;
  backend::RowRange rows;  // They begin with a chunk.
  bool empty;
  bool fresh;          // Whether it starts from zero.
  float* state;        // Null if the slot is out of range.
  int64_t first_plan;  // The following chunks' are value_heads apart.
};

// The last pass, in place on params.out.
backend::Result LaunchDeltaFinish(const backend::DeltaParams& params,
                                  const backend::KernelContext& context);

void AddDeltaChunks(backend::KernelTable& table);

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_DELTA_CHUNKS_H_
