// The int8 kernels that overlap their neighbours.
#include <cstdint>

#include "cuda/kernels/overlapped.h"
#include "gpu/kernels/int8/dequantise.h"
#include "gpu/kernels/int8/few_rows.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

// The weight is the instruction's first operand, and each eight rows of x its second. A lane gives
// both the same inputs, so it does not matter that these are not in the instruction's own order.
template <int kTiles>
class TensorCoreInt8Sums {
 public:
  static constexpr int kRows = 8 * kTiles;

  __device__ static uint4 Load(const uint4* source) {
    return Overlapped::LoadStreamingAhead(source);
  }

  __device__ __forceinline__ void Add(const uint4& low, const uint4& high,
                                      const backend::MatmulParams& p, int column) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const int row = 8 * tile + int8::LaneOutput();
      uint4 x = {};
      if (row < p.rows) x = int8::InputVector(p, row, column);
      MultiplyAdd(sums_[tile], {low.x, high.x, low.y, high.y}, x.x, x.y);
      MultiplyAdd(sums_[tile], {low.z, high.z, low.w, high.w}, x.z, x.w);
    }
  }

  // A lane's sums are two neighbouring rows of x for its low output, then for its high one.
  __device__ __forceinline__ void AddTo(int8::OutputTotals* totals) const {
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) {
      const int row = i / 4 * 8 + static_cast<int>(threadIdx.x) % 4 * 2 + i % 2;
      const int sum = sums_[i / 4][i % 4];
      if (sum != 0) atomicAdd(&totals[row][int8::LaneOutput() + i / 2 % 2 * 8], sum);
    }
  }

 private:
  __device__ __forceinline__ static void MultiplyAdd(int (&sums)[4], const uint4& a, unsigned b_low,
                                                     unsigned b_high) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
  }

  int sums_[kTiles][4] = {};
};

// Every block reads all of x. Beyond 16 rows that outweighs the weight, and pays only where the
// launch that it saves counts for more.
bool AcceptsFewInt8Rows(const backend::Int8LinearParams& params, const DeviceProperties& device) {
  const backend::MatmulParams& p = params.matmul;
  return Overlapped::RunsOn(device) &&
         int8::FitsFewRows(p, p.outputs * p.inputs <= int64_t{32} << 20 ? 32 : 16);
}

backend::Result LaunchFewInt8Rows(const backend::Int8LinearParams& params,
                                  const backend::KernelContext& context) {
  const int64_t rows = params.matmul.rows;
  if (rows <= 8) return int8::LaunchFewRows<Overlapped, TensorCoreInt8Sums<1>>(params, context);
  if (rows <= 16) return int8::LaunchFewRows<Overlapped, TensorCoreInt8Sums<2>>(params, context);
  return int8::LaunchFewRows<Overlapped, TensorCoreInt8Sums<4>>(params, context);
}

}  // namespace

void AddTunedInt8Kernels(backend::KernelTable& table) {
  int8::AddConversions<Overlapped>(table);
  table.int8_linear = {&LaunchFewInt8Rows, &AcceptsFewInt8Rows};
}

}  // namespace reprise::gpu
