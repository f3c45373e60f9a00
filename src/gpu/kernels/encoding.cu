// Encoding and decoding of whole weights.
#include <cstdint>
#include <type_traits>

#include "gpu/kernels/pack.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"
#include "gpu/kernels/weight_piece.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

constexpr int kCodingThreads = 128;

// Of eight bf16 weights.
struct alignas(16) WeightBits {
  uint16_t bits[8];
};

// A block for each row.
__global__ __launch_bounds__(kCodingThreads) void PackRows(const backend::EncodeWeightParams p) {
  __shared__ uint32_t bins[backend::kExponentBins];
  __shared__ int window;
  const int thread = static_cast<int>(threadIdx.x);
  const int vectors = static_cast<int>(p.inputs / 8);
  for (int64_t index = blockIdx.x; index < p.rows; index += gridDim.x) {
    const auto* const plain = static_cast<const WeightBits*>(p.plain) + index * vectors;
    const backend::EncodedWeight row = p.encoded.FromRow(index);
    for (int i = thread; i < backend::kExponentBins; i += kCodingThreads) bins[i] = 0;
    for (int i = thread; i < row.side_words; i += kCodingThreads) row.side[i] = 0;
    __syncthreads();
    for (int i = thread; i < vectors; i += kCodingThreads) {
      const WeightBits eight = plain[i];
      for (const uint16_t bits : eight.bits) atomicAdd(&bins[backend::ExponentBin(bits)], 1U);
    }
    __syncthreads();
    if (thread == 0) window = backend::ChooseWindow(bins);
    __syncthreads();

    unsigned own = 0;
    for (int i = thread; i < vectors; i += kCodingThreads) {
      const WeightBits eight = plain[i];
      const backend::PackedEight packed = backend::PackEight(eight.bits, window);
      reinterpret_cast<uint2*>(row.codes)[i] = {packed.low[0], packed.low[1]};
      reinterpret_cast<uint32_t*>(row.codes + p.inputs)[i] = packed.nibbles;
      for (unsigned rest = packed.exceptions; rest != 0; rest &= rest - 1) ++own;
    }
    // In the order of threads, so that the list does not depend on timing.
    const unsigned end = BlockPrefixSum(own);
    unsigned slot = end - own;
    for (int i = thread; slot < end; i += kCodingThreads) {
      for (int e = 0; e < 8; ++e) {
        const uint16_t bits = plain[i].bits[e];
        if (backend::InWindow(bits, window)) continue;
        if (++slot < static_cast<unsigned>(row.side_words)) {
          row.side[slot] = backend::ExceptionWord(8 * i + e, bits);
        }
      }
    }
    if (thread == kCodingThreads - 1) {
      row.side[0] = backend::PackedHeader(window, end);
      if (static_cast<int>(end) > *p.most_exceptions) {
        atomicMax(p.most_exceptions, static_cast<int>(end));
      }
    }
  }
}

// A thread for each group.
template <int kBits>
__global__ __launch_bounds__(kCodingThreads) void QuantiseGroups(
    const backend::EncodeWeightParams p) {
  const int groups = p.encoded.side_words;
  const int64_t size = int64_t{1} << p.encoded.group_bits;
  for (int64_t task = int64_t{blockIdx.x} * kCodingThreads + threadIdx.x; task < p.rows * groups;
       task += int64_t{gridDim.x} * kCodingThreads) {
    const int64_t column = task % groups * size;
    const int64_t first = task / groups * p.inputs + column;
    p.encoded.side[task] = backend::QuantiseGroup<kBits>(
        [&](int i) { return LoadAs(p.dtype, p.plain, first + i); },
        static_cast<int>(size < p.inputs - column ? size : p.inputs - column),
        reinterpret_cast<uint32_t*>(p.encoded.codes + first * kBits / 8));
  }
}

backend::Result LaunchEncode(const backend::EncodeWeightParams& p,
                             const backend::KernelContext& context) {
  if (p.encoded.format == ops::WeightFormat::kPacked) {
    return Launch(&PackRows, GridFor(p.rows), kCodingThreads, context.stream, p);
  }
  return Launch(
      p.encoded.format == ops::WeightFormat::kInt8 ? &QuantiseGroups<8> : &QuantiseGroups<4>,
      GridFor(DivideUp<int64_t>(p.rows * p.encoded.side_words, kCodingThreads)), kCodingThreads,
      context.stream, p);
}

// Each row has `lanes` threads.
template <class Piece>
__global__ __launch_bounds__(kCodingThreads) void DecodeRows(const backend::DecodeWeightParams p,
                                                             int lanes) {
  using T = typename Piece::Element;
  const int lane = static_cast<int>(threadIdx.x) % lanes;
  const int32_t* const order = p.encoded.column_order;
  const int block_rows = kCodingThreads / lanes;
  const bool in_vectors = order == nullptr && reinterpret_cast<uintptr_t>(p.plain) % 16 == 0;
  for (int64_t first = int64_t{blockIdx.x} * block_rows; first < p.rows;
       first += int64_t{gridDim.x} * block_rows) {
    const int64_t index = first + threadIdx.x / lanes;
    const int pieces = index < p.rows ? static_cast<int>(p.inputs) / Piece::kSize : 0;
    const WeightMatrix row = p.encoded.FromRow(index < p.rows ? index : 0);
    T* const out = static_cast<T*>(p.plain) + index * p.inputs;
#pragma unroll 2
    for (int i = lane; in_vectors && i < pieces; i += lanes) {
      Piece piece;
      piece.template Load<InOrder>(row, 0, i);
      float values[Piece::kSize];
      piece.Widen(values);
#pragma unroll
      for (float& value : values) value *= piece.scale();
      PackOf<T, Piece::kSize>::Round(kDTypeOf<T>, values).Store(out, int64_t{i} * Piece::kSize);
    }
    for (int column = lane; !in_vectors && column < pieces * Piece::kSize; column += lanes) {
      out[order == nullptr ? column : order[column]] = FromFloat<T>(backend::WeightAt(row, column));
    }
    if constexpr (kIsPacked<Piece>) {
      __syncthreads();
      const int count = pieces == 0 ? 0 : backend::ExceptionCount(row.side[0]);
      for (int i = 1 + lane; i <= count; i += lanes) {
        const uint32_t word = row.side[i];
        reinterpret_cast<uint16_t*>(out)[backend::ExceptionColumn(word)] =
            static_cast<uint16_t>(word);
      }
    }
  }
}

// No kernel can start before one that waited for the decoding in full, as this one does.
__global__ void SettleDecoded() {}

backend::Result LaunchDecode(const backend::DecodeWeightParams& p,
                             const backend::KernelContext& context) {
  const int lanes = p.inputs <= 2048 ? kGroupLanes : kCodingThreads;
  const auto kernel = VisitFloatType(p.dtype, [&](auto element) {
    return VisitEncodedPiece<decltype(element)>(
        p.encoded.format, [](auto piece) { return &DecodeRows<SelfScaled<decltype(piece)>>; });
  });
  REPRISE_GPU_TRY(Launch(kernel, GridFor(DivideUp<int64_t>(p.rows * lanes, kCodingThreads)),
                         kCodingThreads, context.stream, p, lanes));
  return Launch(&SettleDecoded, 1, kGroupLanes, context.stream);
}

}  // namespace

void AddEncodingKernels(backend::KernelTable& table) {
  table.encode_weight = {&LaunchEncode};
  table.decode_weight = {&LaunchDecode};
}

}  // namespace reprise::gpu
