// How attention is shared out. A prefill puts many queries in the lanes of a panel, and a decode
// step takes a row's heads together. Where those are too few tasks, contexts are cut into parts.
// The cuts follow from shapes and lengths alone, so the number of threads changes no sum.
#if defined(REPRISE_CPU_KERNELS_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ATTENTION_INL_H_
#undef REPRISE_CPU_KERNELS_ATTENTION_INL_H_
#else
#define REPRISE_CPU_KERNELS_ATTENTION_INL_H_
#endif

#include "cpu/kernels/attention_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

inline int64_t LongestContext(const backend::AttentionParams& p) {
  return std::min(p.position_limit, p.window);
}
inline int64_t LongestContext(const backend::FlashAttentionParams& p) { return p.key_rows.rows; }

template <class Params>
class Attention {
 public:
  explicit Attention(const Params& p)
      : p_(p),
        rows_(backend::QueryRows(p).rows),
        group_(GroupOf(p)),
        uses_panels_(rows_ > p.sequences && rows_ * group_ >= int64_t{16} * p.sequences),
        tiles_(backend::QueryTiles(p, kPanelWidth)),
        most_parts_(std::min(PartsFor(LongestContext(p)),
                             uses_panels_ ? DivideUp(kMostParts, tiles_.count() * p.kv_heads)
                                          : std::max<int64_t>(kMostParts / p.kv_heads, 4))) {}

  size_t ScratchBytes() const {
    return most_parts_ == 1 ? 0 : sizeof(PartialAttention) * rows_ * p_.heads * most_parts_;
  }

  template <class Product>
  void Run(void* scratch, Team& team) {
    partials_ = static_cast<PartialAttention*>(scratch);
    int64_t longest = 1;
    for (int64_t row = 0; row < rows_ && (most_parts_ > 1 || !uses_panels_); ++row) {
      longest = std::max<int64_t>(longest, QueryRow::Of(p_, row).keys.size());
    }
    parts_ = std::min(most_parts_, PartsFor(longest));
    uses_panels_ ? RunPanels<Product>(team) : RunRows<Product>(longest, team);
    if (parts_ == 1) return;
    ForEach(team, rows_ * p_.heads, parts_ * p_.head_size, [&](int64_t task) HWY_ATTR {
      const QueryRow row = QueryRow::Of(p_, task / p_.heads);
      MergeParts(p_, row, task % p_.heads, partials_ + task * parts_,
                 uses_panels_ ? parts_ : DivideUp(row.keys.size(), PartSizeOf(row)));
    });
  }

 private:
  // How many parts are worth their set-up and merging.
  int64_t PartsFor(int64_t context) const {
    return std::max<int64_t>(DivideUp(context, LeastPartSize()), 1);
  }
  int64_t LeastPartSize() const { return uses_panels_ ? 1024 : 256; }

  // By the row's own length, so that its neighbours in a batch change nothing.
  int64_t PartSizeOf(const QueryRow& row) const {
    const int64_t context = std::max(row.keys.size(), 1);
    return RoundUp(DivideUp(context, std::min(most_parts_, PartsFor(context))), kStepKeys);
  }

  void Deliver(const QueryRow& row, int64_t head, int64_t part,
               const PartialAttention& result) const {
    if (parts_ == 1) return MergeParts(p_, row, head, &result, 1);
    PartialAttention& kept = partials_[(int64_t{row.index} * p_.heads + head) * parts_ + part];
    kept.peak = result.peak;
    kept.total = result.total;
    std::copy_n(result.weighted, RoundUp(p_.head_size, kLanes), kept.weighted);
  }

  template <class Product>
  void RunRows(int64_t longest, Team& team) const {
    const int64_t cost = (longest / parts_ + 8 * group_) * p_.head_size;
    // Parts go slowest, so that a thread reads on through the pages that hold its first KV head.
    ForEach(team, rows_ * parts_ * p_.kv_heads, cost, [&](int64_t task) HWY_ATTR {
      const int64_t part = task / p_.kv_heads % parts_;
      const int64_t first_head = task % p_.kv_heads * group_;
      const QueryRow row = QueryRow::Of(p_, task / p_.kv_heads / parts_);
      const int64_t begin = row.keys.begin + part * PartSizeOf(row);
      const int64_t end = std::min<int64_t>(row.keys.end, begin + PartSizeOf(row));
      if (begin >= end && parts_ > 1) return;
      const QueryRow piece = {
          row.index, row.sequence, {static_cast<int32_t>(begin), static_cast<int32_t>(end)}};
      PartialAttention results[kHeadsAtOnce];
      for (int64_t first = first_head; first < first_head + group_; first += kHeadsAtOnce) {
        const int64_t heads = std::min(kHeadsAtOnce, first_head + group_ - first);
        if (begin < end) AttendFromHeads<Product>(p_, piece, first, heads, results);
        for (int64_t h = 0; h < heads; ++h) Deliver(row, first + h, part, results[h]);
      }
    });
  }

  template <class Product>
  void RunPanels(Team& team) const {
    if (tiles_.rows.starts != nullptr) {
      ForEach(team, rows_, p_.head_size, [&](int64_t index) HWY_ATTR {
        const QueryRow row = QueryRow::Of(p_, index);
        for (int64_t head = 0; head < p_.heads && row.sequence < 0; ++head) {
          MergeParts(p_, row, head, nullptr, 0);
        }
      });
    }
    const int64_t panels = tiles_.count();
    team.Run(panels * parts_ * p_.kv_heads, [&](int64_t begin, int64_t end, int) HWY_ATTR {
      for (int64_t task = begin; task < end; ++task) {
        // Late rows cost the most, so they go first and the team finishes together.
        const backend::SequenceTiles::Tile tile = tiles_.Find(panels - 1 - task % panels);
        const int64_t part = task / panels % parts_;
        if (tile.items == 0) continue;
        QueryPanel<Product, Params>(p_, tile, task / panels / parts_)
            .Attend(part, parts_,
                    [&](const QueryRow& row, int64_t head, const PartialAttention& result)
                        HWY_ATTR { Deliver(row, head, part, result); });
      }
    });
  }

  const Params& p_;
  const int64_t rows_, group_;
  const bool uses_panels_;
  const backend::SequenceTiles tiles_;
  const int64_t most_parts_;
  int64_t parts_ = 1;
  PartialAttention* partials_ = nullptr;  // [rows, heads, parts_]
};

template <class Params>
size_t AttendScratch(const Params& p, const DeviceProperties& /*device*/) {
  return Attention<Params>(p).ScratchBytes();
}

template <bool kBf16Pairs, class Params>
void RunAttend(const Params& p, void* scratch, Team& team) {
#if HWY_TARGET == HWY_AVX3
  if (kBf16Pairs && p.dtype == DType::kBf16 && p.head_size % 2 == 0) {
    return Attention<Params>(p).template Run<PairedProduct>(scratch, team);
  }
#endif
  Attention<Params>(p).template Run<F32Product>(scratch, team);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ATTENTION_INL_H_
