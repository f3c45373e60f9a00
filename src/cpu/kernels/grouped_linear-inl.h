// One Linear for each expert that has rows. Those with few rows are streamed as a single job, so
// that a decode step keeps every thread reading.
#if defined(REPRISE_CPU_KERNELS_GROUPED_LINEAR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_GROUPED_LINEAR_INL_H_
#undef REPRISE_CPU_KERNELS_GROUPED_LINEAR_INL_H_
#else
#define REPRISE_CPU_KERNELS_GROUPED_LINEAR_INL_H_
#endif

#include "cpu/kernels/linear-inl.h"
#include "reprise/backend/routing_math.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

struct ExpertShare {
  int64_t expert;
  backend::RowRange rows;
};

inline backend::LinearParams LinearOfShare(const backend::GroupedMatmulParams& p,
                                           const ExpertShare& share) {
  const auto [begin, end] = share.rows;
  return {{p.dtype,
           p.dtype,
           end - begin,
           p.inputs,
           p.outputs,
           {RowAt(p.dtype, p.x, begin), p.x.stride},
           ElementAt(p.dtype, p.weight, share.expert * p.outputs * p.inputs),
           {RowAt(p.dtype, p.y, begin), p.y.stride}},
          {},
          {p.activation, p.gated, nullptr, {}}};
}

inline int64_t ShareListBytes(const backend::GroupedMatmulParams& p) {
  return RoundUp(std::min(p.experts, p.rows) * static_cast<int64_t>(sizeof(ExpertShare)), 256);
}

// The list of streamed experts, then room for all of x in the product's lanes.
inline size_t GroupedLinearScratch(const backend::GroupedMatmulParams& p,
                                   const DeviceProperties& device) {
  return ShareListBytes(p) +
         MatmulScratch({p.dtype, p.dtype, p.rows, p.inputs, p.outputs, {}, nullptr, {}}, device);
}

template <class Product>
void StreamShares(const backend::GroupedMatmulParams& p, const ExpertShare* shares, int64_t count,
                  float* lanes, Team& team) {
  const auto run_of = [&](const ExpertShare& share) HWY_ATTR {
    return LinearRun<Product>(LinearOfShare(p, share),
                              lanes + share.rows.begin * RoundUp(p.inputs, kLanes));
  };
  ForEach(team, count, p.inputs, [&](int64_t i) HWY_ATTR {
    const LinearRun<Product> run = run_of(shares[i]);
    for (int row = 0; row < shares[i].rows.end - shares[i].rows.begin; ++row) run.PrepareRow(row);
  });
  const int64_t width = p.gated ? p.outputs / 2 : p.outputs;
  const int64_t across = CeilDiv(width, kTaskColumns);
  team.Run(count * across, [&](int64_t task, int64_t end, int) HWY_ATTR {
    while (task < end) {
      const int64_t first = task % across;
      const int64_t tasks = std::min({end - task, across - first, kStreamedColumns / kTaskColumns});
      const int64_t column = first * kTaskColumns;
      run_of(shares[task / across]).Stream(column, std::min(tasks * kTaskColumns, width - column));
      task += tasks;
    }
  });
}

template <bool kBf16Pairs>
void RunGroupedLinear(const backend::GroupedMatmulParams& p, void* scratch, Team& team) {
  auto* const streamed = static_cast<ExpertShare*>(scratch);
  auto* const lanes = reinterpret_cast<float*>(static_cast<char*>(scratch) + ShareListBytes(p));
  int64_t count = 0;
  int taken = 0;  // No row goes to two experts, whatever the starts hold.
  for (int64_t expert = 0; expert < p.experts; ++expert) {
    backend::RowRange rows = backend::RowsOfExpert(p, expert);
    rows.begin = std::max(rows.begin, taken);
    if (rows.begin >= rows.end) continue;
    taken = rows.end;
    if (rows.end - rows.begin <= kMostStreamedRows) {
      streamed[count++] = {expert, rows};
    } else {
      RunLinear<kBf16Pairs>(LinearOfShare(p, {expert, rows}), lanes, team);
    }
  }
  VisitProduct<kBf16Pairs>(p.dtype, p.inputs, [&](auto product) HWY_ATTR {
    StreamShares<decltype(product)>(p, streamed, count, lanes, team);
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_GROUPED_LINEAR_INL_H_
