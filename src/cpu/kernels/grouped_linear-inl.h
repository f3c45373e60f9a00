// One Linear for each expert that has rows. They are run as a single job, so that a decode step
// keeps every thread reading and a prefill waits for none of them.
#if defined(REPRISE_CPU_KERNELS_GROUPED_LINEAR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_GROUPED_LINEAR_INL_H_
#undef REPRISE_CPU_KERNELS_GROUPED_LINEAR_INL_H_
#else
#define REPRISE_CPU_KERNELS_GROUPED_LINEAR_INL_H_
#endif

#include <new>
#include <utility>

#include "cpu/kernels/linear-inl.h"
#include "reprise/backend/routing_math.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// An expert's product, and where its tasks end in each of the two jobs.
struct ExpertShare {
  LinearRun run;
  int64_t prepare_end, multiply_end;
};

inline backend::LinearParams LinearOfExpert(const backend::GroupedMatmulParams& p, int64_t expert,
                                            int64_t first_row, int64_t rows) {
  const int64_t first = expert * p.outputs;
  return {{p.dtype,
           p.dtype,
           rows,
           p.inputs,
           p.outputs,
           {RowAt(p.dtype, p.x, first_row), p.x.stride},
           p.weight == nullptr ? nullptr : ElementAt(p.dtype, p.weight, first * p.inputs),
           {RowAt(p.dtype, p.y, first_row), p.y.stride},
           p.encoded.present() ? p.encoded.FromRow(first) : p.encoded},
          {},
          {p.activation, p.gated, nullptr, {}}};
}

inline int64_t ShareListBytes(const backend::GroupedMatmulParams& p) {
  return RoundUp(std::min(p.experts, p.rows) * static_cast<int64_t>(sizeof(ExpertShare)), 256);
}

// Enough for any one expert. Several share it while they fit.
inline int64_t LaneBytes(const backend::GroupedMatmulParams& p) {
  const int64_t streamed = kMostPlanes * std::min(p.rows, kMostStreamedRows);
  const int64_t rows =
      std::max(streamed, p.rows > kMostStreamedRows ? RoundUp(p.rows, kPanelWidth) : 0);
  return rows * RoundUp(p.inputs, kStepAlignment) * int64_t{sizeof(float)};
}

inline size_t GroupedLinearScratch(const backend::GroupedMatmulParams& p,
                                   const DeviceProperties& /*device*/) {
  return ShareListBytes(p) + LaneBytes(p);
}

// Calls body(share, begin, end) for the tasks of all shares, which `end_of` counts through.
template <class Body>
void ForEachShare(const ExpertShare* shares, int64_t ExpertShare::*end_of, int64_t begin,
                  int64_t end, const Body& body) {
  for (int64_t first = 0; begin < end; first = shares->*end_of, ++shares) {
    const int64_t stop = std::min(end, shares->*end_of);
    if (begin < stop) body(*shares, std::exchange(begin, stop) - first, stop - first);
  }
}

inline void RunShares(const ExpertShare* shares, int64_t count, int64_t inputs, Team& team) {
  if (count == 0) return;
  const auto prepare = [shares](int64_t begin, int64_t end, int) HWY_ATTR {
    ForEachShare(shares, &ExpertShare::prepare_end, begin, end,
                 [](const ExpertShare& share, int64_t task, int64_t stop) HWY_ATTR {
                   for (; task < stop; ++task) {
                     share.run.streams() ? share.run.PrepareRow(task) : share.run.PackRows(task);
                   }
                 });
  };
  const ExpertShare& last = shares[count - 1];
  if (last.run.streams() && last.prepare_end * inputs <= 8192) {
    prepare(0, last.prepare_end, 0);
  } else {
    team.Run(last.prepare_end, prepare);
  }
  team.Run(last.multiply_end, [shares](int64_t begin, int64_t end, int) HWY_ATTR {
    ForEachShare(shares, &ExpertShare::multiply_end, begin, end,
                 [](const ExpertShare& share, int64_t task, int64_t stop) HWY_ATTR {
                   if (share.run.streams()) return share.run.Stream(task, stop);
                   for (; task < stop; ++task) share.run.MultiplyBlock({}, task);
                 });
  });
}

template <bool kBf16Pairs>
void RunGroupedLinear(const backend::GroupedMatmulParams& p, void* scratch, Team& team) {
  auto* const shares = static_cast<ExpertShare*>(scratch);
  char* const lanes = static_cast<char*>(scratch) + ShareListBytes(p);
  // A job's tasks should be alike, so the experts that stream go apart from the others.
  for (const bool streams : {false, true}) {
    int64_t count = 0;
    int64_t used = 0;
    int taken = 0;  // No row goes to two experts, whatever the starts hold.
    for (int64_t expert = 0; expert < p.experts; ++expert) {
      const backend::RowRange range = backend::RowsOfExpert(p, expert);
      const int first = std::max(range.begin, taken);
      const int64_t rows = range.end - first;
      if (rows <= 0) continue;
      taken = range.end;
      if (streams != (rows <= kMostStreamedRows)) continue;
      LinearRun run(LinearOfExpert(p, expert, first, rows), lanes + used, kBf16Pairs);
      if (used + run.LaneBytes() > LaneBytes(p)) {
        RunShares(shares, std::exchange(count, 0), p.inputs, team);
        used = 0;
        run.UseLanes(lanes);
      }
      used += run.LaneBytes();
      const ExpertShare* const last = count == 0 ? nullptr : &shares[count - 1];
      new (&shares[count++]) ExpertShare{
          run, (last != nullptr ? last->prepare_end : 0) + (streams ? rows : run.PackTasks()),
          (last != nullptr ? last->multiply_end : 0) +
              (streams ? run.StreamTasks() : run.BlockTasks({}))};
    }
    RunShares(shares, count, p.inputs, team);
  }
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_GROUPED_LINEAR_INL_H_
