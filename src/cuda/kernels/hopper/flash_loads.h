// Moving queries, keys and values into a flash attention block's panels.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_FLASH_LOADS_H_
#define REPRISE_CUDA_KERNELS_HOPPER_FLASH_LOADS_H_

#include <cstdint>

#include "cuda/kernels/hopper/flash_tile.h"
#include "cuda/kernels/team_prologue.h"

namespace reprise::gpu {

template <class T, int kHeadSize>
using VectorPrologue = TeamPrologue<T, kHeadSize <= 128 ? kHeadSize / 16 : 16, kVectorSize<T>>;

// Each consumer warp normalises and rotates the 16 queries that it will multiply.
template <class T, int kHeadSize>
__device__ __forceinline__ void StageQueries(const FlashBlock& block,
                                             FlashShared<kHeadSize>& shared) {
  using Prologue = VectorPrologue<T, kHeadSize>;
  constexpr int kLanes = Prologue::kTeamLanes;
  constexpr int kTeams = kGroupLanes / kLanes;
  constexpr int kBatch = kHeadSize == 64 ? 2 : 4;  // A team's queries whose loads fly together.
  const FlashLaunch& launch = block.launch;
  const Prologue prologue(launch.paged);
  const auto gain = prologue.LoadGain(launch.paged.query_norm);
  const int thread = static_cast<int>(threadIdx.x);
  const auto store = [&](int query, int column, const auto& part) {
    if (column >= kHeadSize) return;
    uint4 vector = {};
    if (column < launch.params.head_size) memcpy(&vector, &part, sizeof(vector));
    shared.queries[column / kPanelColumns].At(query, column % kPanelColumns / kVectorSize<T>) =
        vector;
  };
#pragma unroll 1
  for (int done = 0; done < 16; done += kBatch * kTeams) {
    const int first = thread / kGroupLanes * 16 + done + thread % kGroupLanes / kLanes;
    typename Prologue::template Share<T> heads[kBatch] = {};
    typename Prologue::template Share<float> angles[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const FlashQuery query = shared.about[first + i * kTeams];
      if (query.visible.last < 0) continue;
      heads[i] = prologue.Load(HeadAt<T>(launch.params.queries, query.row, query.head));
      angles[i] = prologue.LoadAngles(query.visible.last);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (launch.is_paged()) heads[i] = prologue.Prepare(heads[i], gain, angles[i]);
      store(first + i * kTeams, prologue.low(), heads[i].low);
      store(first + i * kTeams, prologue.high(), heads[i].high);
    }
  }
  PublishToAsyncUnits();
}

// The producer warpgroup. Each warp copies a quarter of a pass, and each lane finds one of its
// rows.
template <class T, int kHeadSize>
class KeyFeeder {
 public:
  using Shared = FlashShared<kHeadSize>;

  __device__ __forceinline__ KeyFeeder(const FlashBlock& block, Shared& shared)
      : block_(block), shared_(shared), passes_(block, shared) {}

  __device__ __forceinline__ void Run() {
    const FlashLaunch& launch = block_.launch;

    for (int pass = 0; pass < passes_.count; ++pass) {
      const int start = passes_.first_key + pass * Shared::kKeys;
      const int own = start + FirstRow() + lane_ % kWarpRows;
      const T* key = nullptr;
      const T* value = nullptr;
      if (own <= passes_.last_key && launch.is_paged()) {
        const int64_t offset = EntryOffset(launch.paged, backend::Entry::kKey, block_.tile.sequence,
                                           block_.kv_head, own);
        if (offset < 0) Spoil(own);
        key = offset < 0 ? nullptr : static_cast<const T*>(launch.paged.keys) + offset;
        value = offset < 0 ? nullptr : static_cast<const T*>(launch.paged.values) + offset;
      } else if (own <= passes_.last_key) {
        key = HeadAt<T>(launch.params.keys, own, block_.kv_head);
        value = HeadAt<T>(launch.params.values, own, block_.kv_head);
      }
      const unsigned stage = shared_.key_ring.Stage(pass);
      shared_.key_ring.WaitForRoom(pass);
      Copy(key, shared_.keys[stage]);
      shared_.key_ring.Filled(pass).ArriveAfterCopies();
      shared_.value_ring.WaitForRoom(pass);
      Copy(value, shared_.values[stage]);
      const int first = start + FirstRow();
      const int last = min(first + kWarpRows - 1, passes_.last_key);
      if (first > last ||
          (first >= passes_.seen_by_all.first && last <= passes_.seen_by_all.last)) {
        shared_.value_ring.Filled(pass).ArriveAfterCopies();
      } else {
        FinishCopies();
        ClearNonFinite(shared_.values[stage], start);
        shared_.value_ring.Filled(pass).Arrive();
      }
    }
    FinishCopies();
  }

 private:
  static constexpr int kWarpRows = Shared::kKeys / 4;

  __device__ static int FirstRow() {
    return static_cast<int>(threadIdx.x) % kWarpgroupThreads / kGroupLanes * kWarpRows;
  }

  __device__ __forceinline__ void Spoil(int key) {
    atomicMin(&shared_.spoilt.first, key);
    atomicMax(&shared_.spoilt.last, key);
    __threadfence_block();
  }

  // A null row, and what lies beyond the head's end, become zeros.
  __device__ __forceinline__ void Copy(const T* own_row, typename Shared::Pass& pass) const {
    const int column = lane_ % 8 * kVectorSize<T>;
#pragma unroll 2
    for (int i = 0; i < kWarpRows; i += 4) {
      const int row = i + lane_ / 8;
      const auto* const source = reinterpret_cast<const T*>(  // NOLINT(performance-no-int-to-ptr)
          __shfl_sync(~0U, reinterpret_cast<uintptr_t>(own_row), row));
#pragma unroll
      for (int panel = 0; panel < Shared::kPanels; ++panel) {
        StartCopy(
            &pass[panel].vectors[FirstRow() + row][(lane_ ^ row) % 8],
            source + panel * kPanelColumns + column,
            source != nullptr && panel * kPanelColumns + column < block_.launch.params.head_size);
      }
    }
  }

  // A masked value is still multiplied, by zero, so one that is not finite would spoil queries that
  // cannot see it. It is cleared instead, and only those that should see it are spoilt.
  __device__ __forceinline__ void ClearNonFinite(typename Shared::Pass& pass, int start) {
    // An exponent of all ones carries into the sign's place.
    constexpr unsigned kExponents = std::is_same_v<T, Half> ? 0x7c007c00 : 0x7f807f80;
    const auto carries = [](unsigned pair) {
      return (pair & kExponents) + (0x80008000 - kExponents);
    };
#pragma unroll 2
    for (int i = 0; i < kWarpRows; i += 4) {
      const int row = FirstRow() + i + lane_ / 8;
#pragma unroll
      for (auto& panel : pass) {
        const uint4 v = panel.At(row, lane_ % 8);
        if (((carries(v.x) | carries(v.y) | carries(v.z) | carries(v.w)) & 0x80008000) == 0) {
          continue;
        }
        panel.At(row, lane_ % 8) = {};
        Spoil(start + row);
      }
    }
  }

  const FlashBlock& block_;
  Shared& shared_;
  const FlashPasses passes_;
  const int lane_ = static_cast<int>(threadIdx.x) % kGroupLanes;
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_FLASH_LOADS_H_
