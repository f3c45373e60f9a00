// The consumers of a flash attention block: scores, a running softmax, and the weighted values.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_FLASH_SOFTMAX_H_
#define REPRISE_CUDA_KERNELS_HOPPER_FLASH_SOFTMAX_H_

#include <cfloat>

#include "cuda/kernels/exp2.h"
#include "cuda/kernels/hopper/flash_tile.h"
#include "gpu/kernels/reduce.h"

namespace reprise::gpu {

// A warpgroup's 64 queries. Each lane has a share of two.
template <class T, int kHeadSize>
class WarpgroupQueries {
 public:
  using Shared = FlashShared<kHeadSize>;

  __device__ __forceinline__ static void Run(const FlashLaunch& launch, const FlashTask& task,
                                             Shared& shared, int warpgroup, unsigned first_turn) {
    // As members, they would make the object too large for the compiler to keep in registers.
    Scores scores = {};
    Sums sums = {};
    WarpgroupQueries queries(launch, task, shared, warpgroup, scores, sums);
    queries.Attend(first_turn);
    queries.Write();
  }

 private:
  static constexpr int kKeys = Shared::kKeys;
  using Scores = float[kKeys / 2];
  using Sums = float[kHeadSize / 2];

  __device__ __forceinline__ WarpgroupQueries(const FlashLaunch& launch, const FlashTask& task,
                                              Shared& shared, int warpgroup, Scores& scores,
                                              Sums& sums)
      : launch_(launch),
        task_(task),
        shared_(shared),
        warpgroup_(warpgroup),
        scale_(launch.params.scale * kLog2E),
        scores_(scores),
        sums_(sums) {}

  // One pass's softmax runs while the pass before adds its values.
  __device__ __forceinline__ void Attend(unsigned turn) {
    const unsigned end = turn + Uniform(task_.passes);
    if (turn == end) return;
    int start = task_.first_key;
    const KeyRange first = task_.about[Query(0)].visible;
    const KeyRange second = task_.about[Query(1)].visible;
    unmasked_ = {max(first.first, second.first), min(first.last, second.last) - (kKeys - 1)};

    shared_.key_ring.WaitUntilFilled(turn);
    StartScores(turn);
    AwaitProducts<0>();
    Release(shared_.key_ring, turn);
    Exponentiate(start);
    shared_.value_ring.WaitUntilFilled(turn);
    PackWeights();
#pragma unroll 1
    while (++turn != end) {
      shared_.key_ring.WaitUntilFilled(turn);
      StartScores(turn);
      ShrinkSums();
      StartValues(turn - 1);
      AwaitProducts<1>();
      Release(shared_.key_ring, turn);
      Exponentiate(start += kKeys);
      // This loop also keeps the compiler from moving the next wait above the softmax.
      shared_.value_ring.WaitUntilFilled(turn);
      AwaitProducts<0>();
      Pin(sums_);
      Release(shared_.value_ring, turn - 1);
      PackWeights();
    }
    ShrinkSums();
    StartValues(turn - 1);
    AwaitProducts<0>();
    Pin(sums_);
    Release(shared_.value_ring, turn - 1);
  }

  __device__ __forceinline__ void Write() {
    const FlashLaunch& launch = launch_;
    const KeyRange spoilt = task_.spoilt;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int query = Query(r);
      const KeyRange visible = task_.about[query].visible;
      float total = LaneReduce<4>(totals_[r]);
      if (visible.last == KeyRange::kSpoilt ||
          (spoilt.first <= visible.last && spoilt.last >= visible.first)) {
        total = NotANumber();
      }
      const bool is_zero = visible.last == KeyRange::kNone;
      if (launch.splits == 1) {
        const float scale = __fdividef(1.0F, total);
#pragma unroll
        for (int n = 0; n < kHeadSize / 8; ++n) {
          reinterpret_cast<unsigned*>(&shared_.queries[n / 8].At(query, n % 8))[lane_ % 4] =
              is_zero ? 0
                      : PackPair<T>(sums_[4 * n + 2 * r] * scale, sums_[4 * n + 2 * r + 1] * scale);
        }
      } else if (query < task_.queries) {
        WritePartial(r,
                     launch.PartialOf(task_.about[query].row, task_.about[query].head, task_.split),
                     is_zero, total);
      }
    }
    if (launch.splits > 1) return;
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < 16; i += 4) {
      const int query = static_cast<int>(threadIdx.x) / kGroupLanes * 16 + i + lane_ / 8;
      if (query >= task_.queries) continue;
      const FlashQuery about = task_.about[query];
#pragma unroll
      for (int panel = 0; panel < Shared::kPanels; ++panel) {
        const int column = panel * kPanelColumns + lane_ % 8 * kVectorSize<T>;
        if (column >= launch.params.head_size) continue;
        StoreAttended<T>(launch, about.row, about.head, column,
                         shared_.queries[panel].At(query, lane_ % 8));
      }
    }
  }

  __device__ int Query(int r) const {
    return static_cast<int>(threadIdx.x) / kGroupLanes * 16 + lane_ / 4 + 8 * r;
  }

  template <int kStages>
  __device__ void Release(Ring<kStages>& ring, unsigned turn) const {
    if (lane_ == 0) ring.Emptied(turn).Arrive();
  }

  __device__ __forceinline__ void StartScores(unsigned turn) {
    const Operand queries(shared_.queries[0].vectors[warpgroup_ * kWarpgroupRows]);
    const Operand keys(shared_.keys[shared_.key_ring.Stage(turn)]);
    BeginProducts();
#pragma unroll
    for (int k = 0; k < kHeadSize / 16; ++k) {
      StartProduct<T>(scores_, queries.Plus(k / 4 * sizeof(Panel<kFlashQueries>) + k % 4 * 32),
                      keys.Plus(k / 4 * sizeof(Panel<kKeys>) + k % 4 * 32), k);
    }
    CommitProducts();
  }

  __device__ __forceinline__ void StartValues(unsigned turn) {
    const Operand values(shared_.values[shared_.value_ring.Stage(turn)], sizeof(Panel<kKeys>));
    BeginProducts();
#pragma unroll
    for (int k = 0; k < kKeys / 16; ++k) {
      StartProduct<T, /*kTransposed=*/true>(sums_, weights_[k], values.Plus(k * sizeof(Panel<16>)));
    }
    CommitProducts();
  }

  // Turns the scores of the pass from key `start` into weights, relative to the new peaks.
  __device__ __forceinline__ void Exponentiate(int start) {
    Pin(scores_);
    if (start < unmasked_.first || start > unmasked_.last) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const KeyRange visible = task_.about[Query(r)].visible;
        const int own = start + lane_ % 4 * 2 - visible.first;
        const auto seen = static_cast<unsigned>(max(visible.last + 1 - visible.first, 0));
#pragma unroll
        for (int i = 0; i < kKeys / 4; ++i) {
          if (static_cast<unsigned>(own + i / 2 * 8 + i % 2) >= seen) {
            scores_[i / 2 * 4 + 2 * r + i % 2] = MinusInfinity();
          }
        }
      }
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float highest[2] = {scores_[2 * r], scores_[2 * r + 1]};
#pragma unroll
      for (int i = 2; i < kKeys / 4; ++i) {
        highest[i % 2] = fmaxf(highest[i % 2], scores_[i / 2 * 4 + 2 * r + i % 2]);
      }
      const float peak = fmaxf(
          peaks_[r], __fmul_rn(LaneReduce<4>(fmaxf(highest[0], highest[1]), Maximum{}), scale_));
      shrinks_[r] = Exp2(peaks_[r] - peak);
      peaks_[r] = peak;
      totals_[r] *= shrinks_[r];
    }
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) scores_[i] = fmaf(scores_[i], scale_, -peaks_[i / 2 % 2]);
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      scores_[i] = Exp2(scores_[i]);
      totals_[i / 2 % 2] += scores_[i];
    }
    Pin(scores_);
  }

  // To the latest peaks.
  __device__ __forceinline__ void ShrinkSums() {
#pragma unroll
    for (int i = 0; i < kHeadSize / 2; ++i) sums_[i] *= shrinks_[i / 2 % 2];
    Pin(sums_);
  }

  __device__ __forceinline__ void PackWeights() {
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      weights_[i / 4].words[i % 4] = PackPair<T>(scores_[2 * i], scores_[2 * i + 1]);
    }
  }

  __device__ __forceinline__ void WritePartial(int r, float* partial, bool is_zero,
                                               float total) const {
    const int head_size = launch_.params.head_size;
    auto* const pairs = reinterpret_cast<float2*>(partial);
#pragma unroll
    for (int n = 0; n < kHeadSize / 8; ++n) {
      if (8 * n >= head_size || (total == 0 && !is_zero)) continue;
      pairs[4 * n + lane_ % 4] =
          is_zero ? float2{} : float2{sums_[4 * n + 2 * r], sums_[4 * n + 2 * r + 1]};
    }
    if (lane_ % 4 == 0) pairs[head_size / 2] = {peaks_[r] / kLog2E, is_zero ? 1 : total};
  }

  const FlashLaunch& launch_;
  const FlashTask& task_;
  Shared& shared_;
  const int warpgroup_;
  const int lane_ = static_cast<int>(threadIdx.x) % kGroupLanes;
  const float scale_;       // To powers of two, which the peaks are in too.
  KeyRange unmasked_ = {};  // Where a pass can start and be seen whole.
  Scores& scores_;
  Fragments weights_[kKeys / 16];
  Sums& sums_;
  float peaks_[2] = {-FLT_MAX, -FLT_MAX};
  float totals_[2] = {};
  float shrinks_[2] = {};
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_FLASH_SOFTMAX_H_
