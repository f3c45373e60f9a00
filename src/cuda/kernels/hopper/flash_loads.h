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

// The producer warpgroup. Its first warp starts the copies, a lane for each page.
template <class T, int kHeadSize>
class KeyFeeder {
 public:
  using Shared = FlashShared<kHeadSize>;

  __device__ __forceinline__ KeyFeeder(const FlashBlock& block, Shared& shared)
      : block_(block), launch_(block.launch), shared_(shared), passes_(block, shared) {}

  __device__ __forceinline__ void Run() {
    unsigned checks = 0;
    for (int pass = 0; pass < passes_.count; ++pass) {
      const int start = passes_.first_key + pass * Shared::kKeys;
      const bool masked =
          start < passes_.seen_by_all.first || start + Shared::kKeys - 1 > passes_.seen_by_all.last;
      const unsigned stage = shared_.key_ring.Stage(pass);
      PhaseBarrier& values_filled = shared_.value_ring.Filled(pass);
      if (thread_ < kGroupLanes) {
        const int own_matrix = MatrixOf(start, thread_);
        shared_.key_ring.WaitForRoom(pass);
        Copy(launch_.keys, start, own_matrix, shared_.keys[stage], shared_.key_ring.Filled(pass));
        shared_.value_ring.WaitForRoom(pass);
        Copy(launch_.values, start, own_matrix, shared_.values[stage],
             masked ? shared_.unchecked : values_filled);
      }
      if (!masked) continue;
      MeetAt(kProducers, kWarpgroupThreads);
      shared_.unchecked.Wait(checks++ & 1);
      ClearNonFinite(shared_.values[stage], start);
      PublishToAsyncUnits();
      MeetAt(kProducers, kWarpgroupThreads);
      if (thread_ == 0) values_filled.Arrive();
    }
  }

 private:
  static constexpr int kProducers = 5;  // Their barrier.

  __device__ __forceinline__ void Spoil(int first, int last) {
    if (last < passes_.seen.first || first > passes_.seen.last) return;
    atomicMin(&shared_.spoilt.first, first);
    atomicMax(&shared_.spoilt.last, last);
  }

  // Where the `index`th copy of a pass comes from. -1 lies outside the map, and so gives zeros.
  __device__ __forceinline__ int MatrixOf(int start, int index) {
    if (!launch_.is_paged()) return block_.kv_head;
    const backend::AttentionParams& paged = launch_.paged;
    const int key = start + index * launch_.keys_per_copy;
    if (key > passes_.seen.last || key >= start + Shared::kKeys) return -1;
    const int page =
        paged.page_table[int64_t{block_.tile.sequence} * paged.table_width + key / paged.page_size];
    if (page >= 0 && page < paged.page_count) return page;
    Spoil(key, key + launch_.keys_per_copy - 1);
    return -1;
  }

  __device__ __forceinline__ void Copy(const CUtensorMap& map, int start, int matrix,
                                       typename Shared::Pass& pass, PhaseBarrier& landed) {
    const int page_size = launch_.paged.page_size;
    for (int index = thread_; index * launch_.keys_per_copy < Shared::kKeys; index += kGroupLanes) {
      if (index != thread_) matrix = MatrixOf(start, index);
      const int slot = index * launch_.keys_per_copy;
      const int row = launch_.is_paged()
                          ? block_.kv_head * page_size + ((start + slot) & (page_size - 1))
                          : start;
#pragma unroll
      for (int panel = 0; panel < Shared::kPanels; ++panel) {
        StartTileCopy(pass[panel].vectors[slot], map, matrix, row, panel * kPanelColumns, landed);
      }
    }
    __syncwarp();
    if (thread_ == 0) landed.ArriveExpecting(sizeof(pass));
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
    for (int row = thread_ / 8; row < Shared::kKeys; row += kWarpgroupThreads / 8) {
      if (start + row >= passes_.seen_by_all.first && start + row <= passes_.seen_by_all.last)
        continue;
#pragma unroll
      for (auto& panel : pass) {
        uint4& v = panel.vectors[row][thread_ % 8];
        if (((carries(v.x) | carries(v.y) | carries(v.z) | carries(v.w)) & 0x80008000) == 0)
          continue;
        v = {};
        Spoil(start + row, start + row);
      }
    }
  }

  const FlashBlock& block_;
  const FlashLaunch& launch_;
  Shared& shared_;
  const FlashPasses passes_;
  const int thread_ = static_cast<int>(threadIdx.x) % kWarpgroupThreads;
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_FLASH_LOADS_H_
