// Softmax and group norm of rows that are too long for a block's registers. A cluster holds a row
// in its shared memory, so the row is still read only once. Each block measures its own segment and
// sends the measure to the others.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <optional>

#include "cuda/kernels/exp2.h"
#include "cuda/kernels/hopper/tensor_map.h"
#include "cuda/kernels/hopper/warpgroup.h"
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/tensor/norm.h"
#include "gpu/kernels/tensor/softmax.h"

namespace reprise::gpu {
namespace {

constexpr int kPortableCluster = 8;  // Every device can run a cluster of this many blocks.
constexpr int kLargestCluster = 16;
// Sizes in vectors. Small segments let many blocks share a multiprocessor, so that some load while
// others store. For at least two to do so, the rest of a segment is read again from the cache.
constexpr int kWantedSegment = (40 << 10) / sizeof(uint4);
constexpr int kMostHeld = (110 << 10) / sizeof(uint4);
constexpr int kLargestSegment = 2 * kMostHeld;
// A segment arrives in chunks, so that measuring can start early.
constexpr int kChunkVectorsPerThread = 4;
constexpr int kMostChunks = kGroupLanes;

struct RowStarts {
  int64_t x, y;
};

// A measure is the highest element, and the sum of powers relative to that.
struct ClusterSoftmax {
  __device__ RowStarts Find(int64_t row) const {
    int64_t starts[4];
    rows.Find(row, starts);
    return {starts[backend::SoftmaxParams::kX], starts[backend::SoftmaxParams::kY]};
  }

  // Finite, so that a row of -infinity has powers of 0.
  __device__ static float2 Nothing() { return {-FLT_MAX, 0}; }

  template <int kCount>
  __device__ void Add(float2& measure, int /*earlier*/, const float (&values)[kCount]) const {
    float highest = measure.x;
#pragma unroll
    for (const float value : values) highest = fmaxf(highest, value);
    measure = {highest, measure.y * Power(measure.x - highest)};
#pragma unroll
    for (const float value : values) measure.y += Power(value - highest);
  }

  template <class Reduce>
  __device__ float2 Combine(float2 part, float /*count*/, float /*total_count*/,
                            const Reduce& reduce) const {
    const float highest = reduce(part.x, Maximum());
    return {highest, reduce(part.y * Power(part.x - highest), Plus())};
  }

  // Gives what turns the vector at a column into its results.
  template <class T>
  __device__ auto Finisher(int64_t /*row*/, float2 measure, float /*width*/) const {
    const float factor = measure.y == 0 ? 0 : __fdividef(1, measure.y);
    return [measure, factor, this](uint32_t /*column*/, float(&values)[kVectorSize<T>]) {
#pragma unroll
      for (float& value : values) value = Power(value - measure.x) * factor;
    };
  }

  __device__ float Power(float difference) const { return exp2f(difference * binary_scale); }

  tensor::Locator<4> rows;
  float binary_scale;  // Positive.
};

// A measure is the mean, and the sum of squares about that.
struct ClusterGroupNorm {
  __device__ RowStarts Find(int64_t row) const {
    const int64_t start = groups.Split(row) * group_channels * channel_size.value;
    return {row * x_stride + start, row * y_stride + start};
  }

  __device__ static float2 Nothing() { return {0, 0}; }

  // `earlier` counts the vectors that the measure is of.
  template <int kCount>
  __device__ void Add(float2& measure, int earlier, const float (&values)[kCount]) const {
    float sum = 0;
#pragma unroll
    for (const float value : values) sum += value;
    const float mean = norm.kind == ops::NormKind::kLayer ? sum / kCount : 0;
#pragma unroll
    for (const float value : values) measure.y = fmaf(value - mean, value - mean, measure.y);
    const float gap = mean - measure.x;
    const float step = __fdividef(gap, static_cast<float>(earlier + 1));
    measure = {measure.x + step, fmaf(gap * kCount, gap - step, measure.y)};
  }

  template <class Reduce>
  __device__ float2 Combine(float2 part, float count, float total_count,
                            const Reduce& reduce) const {
    const float mean = __fdividef(reduce(part.x * count, Plus()), total_count);
    return {mean, reduce(fmaf((part.x - mean) * count, part.x - mean, part.y), Plus())};
  }

  // The elements of a vector are of one channel.
  template <class T>
  __device__ auto Finisher(int64_t row, float2 measure, float width) const {
    const int64_t first = groups.Split(row) * group_channels;
    const float scale = rsqrtf(__fdividef(measure.y, width) + norm.epsilon);
    return [measure, first, scale, this](uint32_t column, float(&values)[kVectorSize<T>]) {
      channel_size.Split(column);
      const auto weight = [&](const void* data) {
        return ToFloat(__ldg(static_cast<const T*>(data) + first + column));
      };
      const float gain = (weight(norm.weight) + norm.weight_offset) * scale;
      const float bias = norm.bias == nullptr ? 0 : weight(norm.bias);
#pragma unroll
      for (float& value : values) value = fmaf(value - measure.x, gain, bias);
    };
  }

  tensor::Divisor groups, channel_size;
  int64_t group_channels;
  int64_t x_stride, y_stride;
  backend::NormSpec norm;
};

template <class Operator>
struct ClusterRowArgs {
  __device__ int VectorsOf(int rank) const {
    return max(min(segment, vectors - rank * segment), 0);
  }

  Operator op;
  const void* x;
  void* y;
  int vectors, segment;  // In a row, and in a block's part of it.
  int cluster;
  int prefetched_rows;  // The first, whose blocks may start before the wait ends.
};

template <class Operator, class T>
__global__ __launch_bounds__(kMaxBlockThreads) void RescaleClusterRows(
    const __grid_constant__ ClusterRowArgs<Operator> args) {
  constexpr int kCount = kVectorSize<T>;
  using Vector = PackOf<T, kCount>;
  __shared__ PhaseBarrier landed[kMostChunks];
  __shared__ PhaseBarrier measured;
  __shared__ float2 measures[kLargestCluster];
  uint4* const held = &DynamicShared<uint4>();
  Overlapped::ReleaseNext();
  const Operator& op = args.op;
  const auto thread = static_cast<int>(threadIdx.x);
  const auto threads = static_cast<int>(blockDim.x);
  const auto rank = static_cast<int>(blockIdx.x % args.cluster);
  const int64_t row = blockIdx.x / args.cluster;
  const RowStarts starts = op.Find(row);
  const int first_column = rank * args.segment * kCount;
  const int vectors = args.VectorsOf(rank);
  const int held_vectors = min(vectors, kMostHeld);
  const int chunk = threads * kChunkVectorsPerThread;
  if (thread < kMostChunks) landed[thread].Init(1);
  if (thread == 0) {
    measured.Init(1);
    measured.ArriveExpecting(args.cluster * static_cast<int>(sizeof(float2)));
  }
  OpenToCluster();
  __syncthreads();
  const T* const x = static_cast<const T*>(args.x) + starts.x + first_column;
  if (thread == 0 && row < args.prefetched_rows) {
    Overlapped::Prefetch(x, min(chunk, vectors) * static_cast<int>(sizeof(uint4)));
  }

  Overlapped::WaitForPrevious();
  if (const int first = thread * chunk; first < held_vectors) {
    const int bytes = min(chunk, held_vectors - first) * static_cast<int>(sizeof(uint4));
    landed[thread].ArriveExpecting(bytes);
    StartBulkCopy(held + first, x + first * kCount, bytes, landed[thread]);
  }
  float values[kCount];
  float2 measure = Operator::Nothing();
  int taken = 0;
  const auto add = [&](const Vector& vector) {
    vector.Widen(kDTypeOf<T>, values);
    op.Add(measure, taken++, values);
  };
  // Calls visit(vector, its index) for the thread's share of what is not held.
  const auto for_rest = [&](const auto& visit) {
    for (int first = held_vectors + thread; first < vectors; first += chunk) {
      Vector rest[kChunkVectorsPerThread];
#pragma unroll
      for (int i = 0; i < kChunkVectorsPerThread; ++i) {
        rest[i] =
            Vector::Load(x, (first + i * threads < vectors ? first + i * threads : first) * kCount);
      }
#pragma unroll
      for (int i = 0; i < kChunkVectorsPerThread; ++i) {
        if (first + i * threads < vectors) visit(rest[i], first + i * threads);
      }
    }
  };
  for_rest([&](const Vector& vector, int /*index*/) { add(vector); });
  for (int first = 0, turn = 0; first < held_vectors; first += chunk, ++turn) {
    landed[turn].Wait(0);
#pragma unroll
    for (int i = 0; i < kChunkVectorsPerThread; ++i) {
      const int index = first + i * threads + thread;
      if (index < held_vectors) add(Vector::Load(held + index, 0));
    }
  }

  const auto elements = [](int count) { return static_cast<float>(count * kCount); };
  measure = op.Combine(measure, elements(taken), elements(vectors),
                       [](float value, auto combine) { return BlockReduce(value, combine); });
  WaitForCluster();
  if (thread < args.cluster) SendTo(thread, &measures[rank], measure, measured);
  measured.Wait(0);
  const int other = thread % kLargestCluster;
  measure = op.Combine(
      other < args.cluster ? measures[other] : Operator::Nothing(), elements(args.VectorsOf(other)),
      elements(args.vectors),
      [](float value, auto combine) { return LaneReduce<kLargestCluster>(value, combine); });

  const auto finish = op.template Finisher<T>(row, measure, elements(args.vectors));
  const auto write = [&](const Vector& vector, int index) {
    const int column = first_column + index * kCount;
    vector.Widen(kDTypeOf<T>, values);
    finish(column, values);
    Vector::Round(kDTypeOf<T>, values).Store(static_cast<T*>(args.y) + starts.y, column);
  };
  for_rest(write);
#pragma unroll 4
  for (int index = thread; index < held_vectors; index += threads) {
    write(Vector::Load(held + index, 0), index);
  }
}

// A device that is shared out may have no place for a cluster of more than the portable size.
template <class Args>
backend::Result CountResidentClusters(void (*kernel)(Args), const LaunchShape& shape, int* count) {
  REPRISE_GPU_TRY(REPRISE_GPU_CALL(FuncSetAttribute, kernel,
                                   cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  REPRISE_GPU_TRY(REPRISE_GPU_CALL(FuncSetAttribute, kernel,
                                   cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   static_cast<int>(kMostHeld * sizeof(uint4))));
  cudaLaunchAttribute attribute = {};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  const cudaLaunchConfig_t config = {
      dim3(shape.blocks), dim3(shape.threads), shape.shared_bytes, nullptr, &attribute, 1};
  return REPRISE_GPU_CALL(OccupancyMaxActiveClusters, count, kernel, &config);
}

template <class Operator>
std::optional<backend::Result> TryClusterRows(const Operator& op, DType dtype, const void* x,
                                              void* y, const tensor::RowCut& cut,
                                              const backend::KernelContext& context) {
  if (!HasWarpgroups(*context.properties) || cut.count == 1 || cut.segments == 1 ||
      cut.packs > kLargestCluster * kLargestSegment) {
    return std::nullopt;
  }
  const auto vectors = static_cast<int>(cut.packs);
  // A block that is launched without a cluster cannot send, even to itself.
  int cluster = std::clamp(DivideUp(vectors, kWantedSegment), 2, kPortableCluster);
  const bool few = cut.rows * kLargestCluster <= context.properties->multiprocessors;
  if (vectors > kPortableCluster * (few ? kWantedSegment : kMostHeld)) cluster = kLargestCluster;
  const int segment = DivideUp(vectors, cluster * 8) * 8;  // Whole cache lines.
  LaunchShape shape = {static_cast<unsigned>(cut.rows * cluster),
                       segment > kMostHeld / 2 ? kMaxBlockThreads : kMaxBlockThreads / 2, cluster};
  shape.shared_bytes = std::min(segment, kMostHeld) * sizeof(uint4);
  shape.most_shared_bytes = kMostHeld * sizeof(uint4);
  shape.split = SharedSplit::kAll;
  const auto kernel = VisitFloatType(
      dtype, [](auto element) { return &RescaleClusterRows<Operator, decltype(element)>; });
  int resident = 0;
  if (cluster > kPortableCluster) {
    REPRISE_GPU_TRY(CountResidentClusters(kernel, shape, &resident));
    if (resident == 0) return std::nullopt;
  }
  return Overlapped::Launch(
      kernel, shape, context.stream,
      ClusterRowArgs<Operator>{op, x, y, vectors, segment, cluster, resident});
}

}  // namespace

std::optional<backend::Result> TryInClusters(const backend::SoftmaxParams& p,
                                             const backend::KernelContext& context) {
  const float binary_scale = p.scale * kLog2E;
  if (p.mask.data != nullptr || p.seen < p.width || !std::isnormal(binary_scale) ||
      binary_scale < 0) {
    return std::nullopt;
  }
  return TryClusterRows(ClusterSoftmax{tensor::Locator<4>(p.rows), binary_scale}, p.x.dtype,
                        p.x.data, p.y.data, tensor::CutOf(p, *context.properties), context);
}

std::optional<backend::Result> TryInClusters(const backend::GroupNormParams& p,
                                             const backend::KernelContext& context) {
  const ClusterGroupNorm op = {tensor::Divisor::Of(p.groups),
                               tensor::Divisor::Of(p.channel_size),
                               p.group_channels,
                               p.x.stride,
                               p.y.stride,
                               p.norm};
  return TryClusterRows(op, p.dtype, p.x.data, p.y.data, tensor::CutOf(p, *context.properties),
                        context);
}

}  // namespace reprise::gpu
