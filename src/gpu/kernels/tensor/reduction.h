// Sum, mean, max and argmax. When outputs are too few to fill the device, their terms are split
// among blocks, and a second launch combines the splits in a fixed order.
#ifndef REPRISE_GPU_KERNELS_TENSOR_REDUCTION_H_
#define REPRISE_GPU_KERNELS_TENSOR_REDUCTION_H_

#include <cstdint>

#include "gpu/kernels/tensor/sweep.h"
#include "reprise/backend/routing_math.h"

namespace reprise::gpu::tensor {

// A reducer's State combines in any order. Its Run is cheaper, but takes terms only in the order of
// their positions.
struct Summing {
  using State = float;

  struct Run {
    __device__ static Run From(unsigned /*position*/) { return {0}; }
    __device__ void Add(float term, unsigned /*position*/) { sum += term; }
    __device__ State End() const { return sum; }

    float sum;
  };

  __device__ State operator()(State a, State b) const { return a + b; }
  __device__ static float Value(State sum) { return sum; }
  __device__ static unsigned Position(State /*sum*/) { return 0; }
};

// Orders terms by one integer: the value, with NaN highest, above the complement of the position.
struct Ranking {
  using State = uint64_t;

  struct Run {
    __device__ static Run From(unsigned position) { return {MinusInfinity(), position}; }

    __device__ void Add(float term, unsigned position) {
      if (term <= best || IsNan(best)) return;
      best = term;
      at = position;
    }

    __device__ State End() const {
      return backend::Standing(backend::RouteKeyOf(best), static_cast<int>(at));
    }

    float best;
    unsigned at;
  };

  __device__ State operator()(State a, State b) const { return a > b ? a : b; }
  __device__ static float Value(State best) {
    return backend::ValueOfRouteKey(static_cast<uint32_t>(best >> 32));
  }
  __device__ static unsigned Position(State best) { return backend::IndexOfStanding(best); }
};

// Packs that a thread has in flight.
template <int kCount>
inline constexpr int kReduceLoads = kCount == 1 ? 16 : 4;
inline constexpr int kReduceThreads = 256;

// Where results go. For both reducers, a State of 0 stands for no terms.
struct ReduceOutput {
  template <class Reducer>
  __device__ __forceinline__ float Value(typename Reducer::State state) const {
    return divisor == 1 ? Reducer::Value(state) : Reducer::Value(state) / divisor;
  }

  // The bits of a result in f32 or i32.
  template <class Reducer>
  __device__ __forceinline__ unsigned Word(typename Reducer::State state) const {
    return y.dtype == DType::kI32 ? Reducer::Position(state)
                                  : __float_as_uint(Value<Reducer>(state));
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
  float terms[kLoads * kCount];
  WidenPacks(args.x.dtype, packs, terms);
  const auto first = static_cast<unsigned>(cursor.offsets[Params::kPosition]);
  const auto step = static_cast<unsigned>(cursor.steps[Params::kPosition]);
  const auto stride = static_cast<unsigned>(args.terms.stride(Params::kPosition));
  // Positions rise within a pack and from pack to pack, but packs may interleave.
  constexpr int kRunPacks = kCount == 1 ? kLoads : 1;  // NOLINT(bugprone-branch-clone)
#pragma unroll
  for (int start = 0; start < kLoads; start += kRunPacks) {
    auto run = Reducer::Run::From(first + start * step);
#pragma unroll
    for (int e = start * kCount; e < (start + kRunPacks) * kCount; ++e) {
      if (kCount > 1 || e < cursor.packs) {
        run.Add(terms[e], first + e / kCount * step + e % kCount * stride);
      }
    }
    if (start < cursor.packs) state = Reducer()(state, run.End());
  }
}

template <class Schedule, class Reducer, class Bits, int kCount>
__global__ __launch_bounds__(kReduceThreads, 4) void ReduceRows(const RowReduceArgs args) {
  using State = typename Reducer::State;
  Schedule::ReleaseNext();
  const ReduceOutput& output = args.output;
  int64_t index = args.team.index();
  const int64_t split = output.splits.Split(index);
  int64_t starts[2];
  args.kept.Find(min(index, output.count - 1), starts);
  const Bits* const x = static_cast<const Bits*>(args.x.data) + starts[backend::ReduceParams::kX];
  const int64_t first = split * args.team.size() + args.team.lane();
  const int64_t step = output.splits.value * args.team.size();

  Schedule::WaitForPrevious();
  State state = 0;
#pragma unroll 1
  for (int64_t task = first; task < args.terms.tasks(); task += step) {
    FoldTask<Reducer, Bits, kCount, kReduceLoads<kCount>>(args, x, args.terms.Task(task), state);
  }
  if constexpr (kCount > 1) {
#pragma unroll 1
    for (int64_t term = first; term < args.terms.tail(); term += step) {
      FoldTask<Reducer, Bits, 1, 1>(args, x, args.terms.TailElement(term), state);
    }
  }
  state = args.team.Reduce(state, State{0}, Reducer());
  if (args.team.lane() != 0 || index >= output.count) return;
  if (output.splits.value == 1) {
    return output.Store<Reducer>(starts[backend::ReduceParams::kY], state);
  }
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
  Divisor step;    // Between the terms of one thread.
  Divisor strips;  // The blocks of one split.
  Sweep<2> kept;
};

template <class Schedule, class Reducer, class Bits, int kCount>
__global__ __launch_bounds__(kReduceThreads, 4) void ReduceColumns(const ColumnReduceArgs args) {
  using Params = backend::ReduceParams;
  using State = typename Reducer::State;
  constexpr int kLoads = kReduceLoads<kCount>;
  __shared__ State shared[kCount][kReduceThreads / 2];
  Schedule::ReleaseNext();
  const ReduceOutput& output = args.output;
  const int thread = static_cast<int>(threadIdx.x);
  const int lanes = kReduceThreads >> args.slice_bits;
  int64_t split = blockIdx.x;
  const int64_t task = args.strips.Split(split) * lanes + (thread & (lanes - 1));
  const Cursor<2> cursor = args.kept.Task(task);
  const int64_t step = args.step.value;
  int64_t term = (split << args.slice_bits) + (thread << args.slice_bits) / kReduceThreads;

  Schedule::WaitForPrevious();
  typename Reducer::Run runs[kCount];
#pragma unroll
  for (auto& run : runs) run = Reducer::Run::From(static_cast<unsigned>(term));
  // How many terms this thread has.
  int64_t left = cursor.packs == 0 ? 0 : args.terms - term + step - 1;
  args.step.Split(left);
  const bool has_terms = left > 0;
  const Bits* const x = static_cast<const Bits*>(args.x.data) + cursor.offsets[Params::kX];
#pragma unroll 1
  for (; left > 0; left -= kLoads, term += kLoads * step) {
    const auto count = static_cast<int>(min(left, int64_t{kLoads}));
    Pack<Bits, kCount> packs[kLoads];
    LoadSpaced(x + term * args.term_stride, step * args.term_stride, count, packs);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (i >= count) continue;
      float values[kCount];
      packs[i].Widen(args.x.dtype, values);
#pragma unroll
      for (int e = 0; e < kCount; ++e) {
        runs[e].Add(values[e], static_cast<unsigned>(term + i * step));
      }
    }
  }
  State states[kCount];
#pragma unroll
  for (int e = 0; e < kCount; ++e) states[e] = has_terms ? runs[e].End() : 0;
  for (int half = kReduceThreads / 2; half >= lanes; half /= 2) {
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
    const int64_t offset = cursor.offsets[Params::kY];
    if (output.y.dtype == DType::kF32 || output.y.dtype == DType::kI32) {
      return Pack<uint32_t, kCount>::Of([&](int e) { return output.Word<Reducer>(states[e]); })
          .Store(output.y.data, offset);
    }
    float values[kCount];
#pragma unroll
    for (int e = 0; e < kCount; ++e) values[e] = output.Value<Reducer>(states[e]);
    return Pack<Bits, kCount>::Round(output.y.dtype, values).Store(output.y.data, offset);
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
  state = args.team.Reduce(state, State{0}, Reducer());
  if (args.team.lane() == 0 && args.team.index() == index) {
    output.Store<Reducer>(starts[backend::ReduceParams::kY], state);
  }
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
    const int64_t filling = std::max<int64_t>(ThreadsToFill(device) / jobs, 1);
    const int64_t wanted = std::min(rounds, std::max<int64_t>(filling, columns ? 1 : kGroupLanes));
    const int64_t most = kReduceThreads >> (columns ? BitsFor(jobs, line) : 0);
    // Rounded down unless the terms run out, so that all blocks fit the device at once.
    team_bits = BitsFor(wanted == rounds ? wanted : wanted / 2 + 1, most);
    // A second launch costs about as much as this many more rounds of loads.
    constexpr int64_t kRoundsPerLaunch = 4;
    splits =
        rounds <= kRoundsPerLaunch << team_bits ? 1 : std::max<int64_t>(wanted >> team_bits, 1);
  }

  bool columns;
  int count = 1;   // The size of a pack.
  Sweep<2> sweep;  // Over the axes that neighbouring threads take.
  int team_bits = 0;
  int64_t splits = 1;
};

inline size_t ReduceScratch(const backend::ReduceParams& p, const DeviceProperties& device) {
  const int64_t splits = ReduceCut(p, device).splits;
  return splits == 1 ? 0 : p.kept.Count() * splits * sizeof(Ranking::State);
}

template <class Schedule, class Reducer, class Bits>
backend::Result LaunchSplits(const backend::ReduceParams& p, const ReduceCut& cut,
                             const ReduceOutput& output, const backend::KernelContext& context) {
  constexpr int kWide = kVectorSize<Bits>;
  if (!cut.columns) {
    const Team team(1 << cut.team_bits, *context.properties);
    return Schedule::Launch(cut.count == 1 ? &ReduceRows<Schedule, Reducer, Bits, 1>
                                           : &ReduceRows<Schedule, Reducer, Bits, kWide>,
                            team.ShapeFor(output.count * cut.splits), context.stream,
                            RowReduceArgs{output, team, p.x, Locator<2>(p.kept), cut.sweep});
  }
  const auto strips = DivideUp<int64_t>(cut.sweep.tasks(), kReduceThreads >> cut.team_bits);
  const bool stores_packs =
      cut.splits == 1 && LiesInPacks(p.kept, backend::ReduceParams::kY, p.y, cut.count);
  const auto& axis = p.reduced.axes[0];
  return Schedule::Launch(
      cut.count == 1 ? &ReduceColumns<Schedule, Reducer, Bits, 1>
                     : &ReduceColumns<Schedule, Reducer, Bits, kWide>,
      {static_cast<unsigned>(strips * cut.splits), kReduceThreads}, context.stream,
      ColumnReduceArgs{output, cut.team_bits, stores_packs, p.x, axis.size,
                       axis.strides[backend::ReduceParams::kX],
                       Divisor::Of(cut.splits << cut.team_bits), Divisor::Of(strips), cut.sweep});
}

template <class Schedule, class Reducer>
backend::Result LaunchReducer(const backend::ReduceParams& p,
                              const backend::KernelContext& context) {
  const ReduceCut cut(p, *context.properties);
  const int64_t divisor = p.kind == backend::ReduceKind::kMean ? p.reduced.Count() : 1;
  const ReduceOutput output = {p.y, static_cast<float>(divisor), p.kept.Count(),
                               Divisor::Of(cut.splits), context.scratch};
  const backend::Result result = VisitBits(p.x.dtype, [&](auto bits) {
    return LaunchSplits<Schedule, Reducer, decltype(bits)>(p, cut, output, context);
  });
  if (!result.ok() || cut.splits == 1) return result;
  const Team team(cut.splits, *context.properties);
  return Schedule::Launch(&CombineSplits<Schedule, Reducer>, team.ShapeFor(output.count),
                          context.stream, SplitArgs{output, team, Locator<2>(p.kept)});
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
