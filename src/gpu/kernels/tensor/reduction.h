// Sum, mean, max and argmax. When outputs are too few to fill the device, their terms are split
// among blocks, and a second launch combines the splits in a fixed order.
#ifndef REPRISE_GPU_KERNELS_TENSOR_REDUCTION_H_
#define REPRISE_GPU_KERNELS_TENSOR_REDUCTION_H_

#include <cstdint>

#include "gpu/kernels/tensor/sweep.h"

namespace reprise::gpu::tensor {

struct Summing {
  using State = float;

  __device__ static State Of(float term, unsigned /*position*/) { return term; }
  __device__ State operator()(State a, State b) const { return a + b; }
  __device__ static float Value(State sum) { return sum; }
  __device__ static unsigned Position(State /*sum*/) { return 0; }
};

// Orders terms by one integer: the value, with NaN highest, above the complement of the position.
struct Ranking {
  using State = uint64_t;

  __device__ static State Of(float term, unsigned position) {
    const unsigned bits = __float_as_uint(term + 0.0F);  // Which makes 0 of -0.
    const unsigned rank = IsNan(term) ? ~0U : bits ^ (static_cast<int>(bits) < 0 ? ~0U : kSign);
    return uint64_t{rank} << 32 | ~position;
  }
  __device__ State operator()(State a, State b) const { return a > b ? a : b; }
  __device__ static float Value(State best) {
    const auto rank = static_cast<unsigned>(best >> 32);
    return __uint_as_float(rank >= kSign ? rank ^ kSign : ~rank);
  }
  __device__ static unsigned Position(State best) { return ~static_cast<unsigned>(best); }

  static constexpr unsigned kSign = 0x80000000U;
};

// Packs that a thread has in flight.
template <int kCount>
inline constexpr int kReduceLoads = kCount == 1 ? 8 : 4;
inline constexpr int kColumnThreads = 256;

// Where results go. For both reducers, a State of 0 stands for no terms.
struct ReduceOutput {
  template <class Reducer>
  __device__ __forceinline__ float Value(typename Reducer::State state) const {
    return divisor == 1 ? Reducer::Value(state) : Reducer::Value(state) / divisor;
  }

  template <class Reducer>
  __device__ __forceinline__ void Store(int64_t offset, typename Reducer::State state) const {
    if (y.dtype == DType::kI32) {
      static_cast<unsigned*>(y.data)[offset] = Reducer::Position(state);
    } else {
      StoreAs(y.dtype, y.data, offset, Value<Reducer>(state));
    }
  }

  template <class State>
  __device__ __forceinline__ State& Partial(int64_t output, int64_t split) const {
    return static_cast<State*>(partials)[output * splits.value + split];
  }

  backend::Elements y;
  float divisor;
  int64_t count;
  Divisor splits;
  void* partials;  // [count, splits]
};

// A team for each split of each output.
struct RowReduceArgs {
  ReduceOutput output;
  Team team;
  backend::Elements x;
  Locator<2> kept;
  Sweep<2> terms;
};

template <class Reducer, class Bits, int kCount, int kLoads>
__device__ __forceinline__ void FoldTask(const RowReduceArgs& args, const Bits* x,
                                         const Cursor<2>& cursor, typename Reducer::State& state) {
  using Params = backend::ReduceParams;
  Pack<Bits, kCount> packs[kLoads];
  LoadPacks(x, cursor, Params::kX, packs);
  const auto stride = static_cast<unsigned>(args.terms.stride(Params::kPosition));
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    float terms[kCount];
    packs[i].Widen(args.x.dtype, terms);
    const auto position = static_cast<unsigned>(cursor.At(Params::kPosition, i));
    auto pack = Reducer::Of(terms[0], position);
#pragma unroll
    for (int e = 1; e < kCount; ++e)
      pack = Reducer()(pack, Reducer::Of(terms[e], position + e * stride));
    if (i < cursor.packs) state = Reducer()(state, pack);
  }
}

template <class Schedule, class Reducer, class Bits, int kCount>
__global__ __launch_bounds__(kMaxBlockThreads) void ReduceRows(const RowReduceArgs args) {
  using State = typename Reducer::State;
  Schedule::ReleaseNext();
  const ReduceOutput& output = args.output;
  int64_t index = args.team.index();
  const int64_t split = output.splits.Split(index);
  int64_t starts[2];
  args.kept.Find(min(index, output.count - 1), starts);
  const Bits* const x = static_cast<const Bits*>(args.x.data) + starts[backend::ReduceParams::kX];
  const int64_t first = (split << args.team.bits) + args.team.lane();
  const int64_t step = output.splits.value << args.team.bits;

  Schedule::WaitForPrevious();
  State state = 0;
#pragma unroll 1
  for (int64_t task = first; task < args.terms.tasks(); task += step) {
    FoldTask<Reducer, Bits, kCount, kReduceLoads<kCount>>(args, x, args.terms.Task<kCount>(task),
                                                          state);
  }
  if constexpr (kCount > 1) {
#pragma unroll 1
    for (int64_t term = first; term < args.terms.tail(); term += step) {
      FoldTask<Reducer, Bits, 1, 1>(args, x, args.terms.TailElement(term), state);
    }
  }
  state = args.team.Reduce(state, Reducer());
  if (args.team.lane() != 0 || index >= output.count) return;
  if (output.splits.value == 1)
    return output.Store<Reducer>(starts[backend::ReduceParams::kY], state);
  output.Partial<State>(index, split) = state;
}

// A thread has a pack of neighbouring outputs, and shares their terms with the other slices of its
// block. Neighbouring threads have neighbouring packs.
struct ColumnReduceArgs {
  ReduceOutput output;
  int slice_bits;
  bool stores_packs;
  backend::Elements x;
  int64_t terms, term_stride;
  Divisor strips;  // The blocks of one split.
  Sweep<2> kept;
};

template <class Schedule, class Reducer, class Bits, int kCount>
__global__ __launch_bounds__(kColumnThreads) void ReduceColumns(const ColumnReduceArgs args) {
  using Params = backend::ReduceParams;
  using State = typename Reducer::State;
  constexpr int kLoads = kReduceLoads<kCount>;
  __shared__ State shared[kCount][kColumnThreads / 2];
  Schedule::ReleaseNext();
  const ReduceOutput& output = args.output;
  const int thread = static_cast<int>(threadIdx.x);
  const int lanes = kColumnThreads >> args.slice_bits;
  int64_t split = blockIdx.x;
  const int64_t task = args.strips.Split(split) * lanes + (thread & (lanes - 1));
  const Cursor<2> cursor = args.kept.Task<kCount>(task);
  const int64_t terms = cursor.packs == 0 ? 0 : args.terms;
  const int64_t step = output.splits.value << args.slice_bits;
  int64_t term = (split << args.slice_bits) + (thread << args.slice_bits) / kColumnThreads;

  Schedule::WaitForPrevious();
  State states[kCount] = {};
#pragma unroll 1
  for (; term < terms; term += kLoads * step) {
    const int64_t start = cursor.offsets[Params::kX] + term * args.term_stride;
    Pack<Bits, kCount> packs[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (term + i * step < terms)
        packs[i] = Pack<Bits, kCount>::Load(args.x.data, start + i * step * args.term_stride);
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (term + i * step >= terms) break;
      float values[kCount];
      packs[i].Widen(args.x.dtype, values);
#pragma unroll
      for (int e = 0; e < kCount; ++e)
        states[e] =
            Reducer()(states[e], Reducer::Of(values[e], static_cast<unsigned>(term + i * step)));
    }
  }
  for (int half = kColumnThreads / 2; half >= lanes; half /= 2) {
    if (thread >= half && thread < 2 * half) {
#pragma unroll
      for (int e = 0; e < kCount; ++e) shared[e][thread - half] = states[e];
    }
    __syncthreads();
    if (thread < half) {
#pragma unroll
      for (int e = 0; e < kCount; ++e) states[e] = Reducer()(states[e], shared[e][thread]);
    }
    __syncthreads();
  }
  if (thread >= lanes || cursor.packs == 0) return;

  if (args.stores_packs) {
    float values[kCount];
#pragma unroll
    for (int e = 0; e < kCount; ++e) values[e] = output.Value<Reducer>(states[e]);
    return Pack<Bits, kCount>::Round(output.y.dtype, values)
        .Store(output.y.data, cursor.offsets[Params::kY]);
  }
#pragma unroll
  for (int e = 0; e < kCount; ++e) {
    if (output.splits.value == 1) {
      output.Store<Reducer>(cursor.offsets[Params::kY] + e * args.kept.stride(Params::kY),
                            states[e]);
    } else {
      output.Partial<State>(task * kCount + e, split) = states[e];
    }
  }
}

struct SplitArgs {
  ReduceOutput output;
  Team team;
  Locator<2> kept;
};

template <class Schedule, class Reducer>
__global__ __launch_bounds__(kMaxBlockThreads) void CombineSplits(const SplitArgs args) {
  using State = typename Reducer::State;
  Schedule::ReleaseNext();
  const ReduceOutput& output = args.output;
  const int64_t index = min(args.team.index(), output.count - 1);
  int64_t starts[2];
  args.kept.Find(index, starts);

  Schedule::WaitForPrevious();
  State state = 0;
  for (int64_t split = args.team.lane(); split < output.splits.value; split += args.team.size()) {
    state = Reducer()(state, output.Partial<State>(index, split));
  }
  state = args.team.Reduce(state, Reducer());
  if (args.team.lane() == 0 && args.team.index() == index)
    output.Store<Reducer>(starts[backend::ReduceParams::kY], state);
}

// How the terms of each output are shared out: among the threads of a team, and then among splits.
struct ReduceCut {
  ReduceCut(const backend::ReduceParams& p, const DeviceProperties& device)
      : columns(p.AcrossColumns()) {
    using Params = backend::ReduceParams;
    const auto size = static_cast<int>(sizeof(uint4) / SizeOf(p.x.dtype));
    const backend::Strided<2>& inner = columns ? p.kept : p.reduced;
    const bool wide = (columns ? inner.axes[0].size % size == 0 : CutsIntoPacks(inner, size)) &&
                      LiesInPacks(inner, Params::kX, p.x, size) &&
                      StartsPacks(columns ? p.reduced : p.kept, 0, Params::kX, p.x, size);
    count = wide ? size : 1;
    const int loads = wide ? kReduceLoads<2> : kReduceLoads<1>;
    sweep = Sweep<2>(inner, count, columns ? 1 : loads);

    const int64_t jobs = columns ? sweep.tasks() : p.kept.Count();
    const int64_t rounds = columns ? DivideUp<int64_t>(p.reduced.Count(), loads) : sweep.tasks();
    // Threads on neighbouring memory should cover whole cache lines.
    const int64_t line = wide ? 8 : kGroupLanes;
    const int64_t wanted = std::min(
        rounds,
        std::max<int64_t>(DivideUp(2 * ThreadsToFill(device), jobs), columns ? 1 : kGroupLanes));
    team = {BitsFor(wanted, columns ? kColumnThreads >> BitsFor(jobs, line) : kMaxBlockThreads)};
    // A second launch costs about as much as this many more rounds of loads.
    constexpr int64_t kRoundsPerLaunch = 4;
    splits =
        rounds <= kRoundsPerLaunch * team.size() ? 1 : std::max<int64_t>(wanted >> team.bits, 1);
  }

  bool columns;
  int count = 1;   // The size of a pack.
  Sweep<2> sweep;  // Over the axes that neighbouring threads take.
  Team team = {};
  int64_t splits = 1;
};

inline size_t ReduceScratch(const backend::ReduceParams& p, const DeviceProperties& device) {
  const int64_t splits = ReduceCut(p, device).splits;
  return splits == 1 ? 0 : p.kept.Count() * splits * sizeof(Ranking::State);
}

template <class Schedule, class Reducer, class Bits>
backend::Result LaunchSplits(const backend::ReduceParams& p, const ReduceCut& cut,
                             const ReduceOutput& output, void* stream) {
  constexpr int kWide = kVectorSize<Bits>;
  if (!cut.columns) {
    return Schedule::Launch(
        cut.count == 1 ? &ReduceRows<Schedule, Reducer, Bits, 1>
                       : &ReduceRows<Schedule, Reducer, Bits, kWide>,
        {cut.team.BlocksFor(output.count * cut.splits), cut.team.BlockThreads()}, stream,
        RowReduceArgs{output, cut.team, p.x, Locator<2>(p.kept), cut.sweep});
  }
  const auto strips = DivideUp<int64_t>(cut.sweep.tasks(), kColumnThreads >> cut.team.bits);
  const bool stores_packs = cut.splits == 1 && p.y.dtype == p.x.dtype &&
                            LiesInPacks(p.kept, backend::ReduceParams::kY, p.y, cut.count);
  const auto& axis = p.reduced.axes[0];
  return Schedule::Launch(
      cut.count == 1 ? &ReduceColumns<Schedule, Reducer, Bits, 1>
                     : &ReduceColumns<Schedule, Reducer, Bits, kWide>,
      {static_cast<unsigned>(strips * cut.splits), kColumnThreads}, stream,
      ColumnReduceArgs{output, cut.team.bits, stores_packs, p.x, axis.size,
                       axis.strides[backend::ReduceParams::kX], Divisor::Of(strips), cut.sweep});
}

template <class Schedule, class Reducer>
backend::Result LaunchReducer(const backend::ReduceParams& p,
                              const backend::KernelContext& context) {
  const ReduceCut cut(p, *context.properties);
  const int64_t divisor = p.kind == backend::ReduceKind::kMean ? p.reduced.Count() : 1;
  const ReduceOutput output = {p.y, static_cast<float>(divisor), p.kept.Count(),
                               Divisor::Of(cut.splits), context.scratch};
  const backend::Result result = VisitBits(p.x.dtype, [&](auto bits) {
    return LaunchSplits<Schedule, Reducer, decltype(bits)>(p, cut, output, context.stream);
  });
  if (!result.ok() || cut.splits == 1) return result;
  const Team team = {BitsFor(cut.splits, kMaxBlockThreads)};
  return Schedule::Launch(&CombineSplits<Schedule, Reducer>,
                          {team.BlocksFor(output.count), team.BlockThreads()}, context.stream,
                          SplitArgs{output, team, Locator<2>(p.kept)});
}

template <class Schedule>
backend::Result LaunchReduce(const backend::ReduceParams& p,
                             const backend::KernelContext& context) {
  const bool sums = p.kind == backend::ReduceKind::kSum || p.kind == backend::ReduceKind::kMean;
  return sums ? LaunchReducer<Schedule, Summing>(p, context)
              : LaunchReducer<Schedule, Ranking>(p, context);
}

}  // namespace reprise::gpu::tensor

#endif  // REPRISE_GPU_KERNELS_TENSOR_REDUCTION_H_
