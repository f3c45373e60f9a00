// Hopper's asynchronous matrix instructions, which four warps issue together.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_WARPGROUP_H_
#define REPRISE_CUDA_KERNELS_HOPPER_WARPGROUP_H_

#include <cstdint>
#include <type_traits>

#include "cuda/kernels/tensor_core.h"
#include "reprise/device_properties.h"

namespace reprise::gpu {

inline bool HasWarpgroups(const DeviceProperties& device) {
  return device.architecture == 90 && device.Supports(Feature::kDependentLaunch);
}

inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kWarpgroupRows = 64;  // Of the sums that one instruction makes.

// A block is two warpgroups that compute, and a last one that feeds them.
inline constexpr int kConsumerThreads = 2 * kWarpgroupThreads;
inline constexpr int kSpecialisedThreads = kConsumerThreads + kWarpgroupThreads;

// For a value that is the same across a warp, which the compiler then knows.
__device__ __forceinline__ int Uniform(int value) { return __shfl_sync(~0U, value, 0); }

// True in one lane of the warp, the same each time. The compiler then knows that it is alone.
__device__ __forceinline__ bool IsElected() {
  unsigned elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

// Otherwise the compiler works out a shared address at each use, from a register that is slow to
// read.
template <class Shared>
__device__ __forceinline__ Shared& HeldAddress(Shared& shared) {
  return *static_cast<Shared*>(__cvta_shared_to_generic(
      static_cast<unsigned>(Uniform(static_cast<int>(SharedAddress(&shared))))));
}

__device__ __forceinline__ int WarpgroupIndex() {
  return Uniform(static_cast<int>(threadIdx.x) / kWarpgroupThreads);
}

// Registers pass from the producer to the consumers, in a kernel that has a multiprocessor's all.
__device__ __forceinline__ void GiveUpRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
}
__device__ __forceinline__ void TakeRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
}

inline constexpr int kPanelColumns = 64;

// Rows of 64 16-bit elements, as the tensor cores read them: the eight vectors of a row are
// permuted by its index, which spreads a column over all banks.
template <int kRows>
struct alignas(1024) Panel {
  __device__ uint4& At(int row, int vector) { return vectors[row][vector ^ (row % 8)]; }

  uint4 vectors[kRows][8];
};

// Where an instruction finds a matrix in panels.
class Operand {
 public:
  // `next_panel_bytes` counts only for an operand that is read transposed.
  __device__ explicit Operand(const void* first_row, unsigned next_panel_bytes = 16)
      : low_(SharedAddress(first_row) % (1U << 18) / 16 | next_panel_bytes / 16 << 16) {}

  __device__ uint64_t Plus(unsigned bytes) const {
    constexpr uint64_t kEightRowsApart = uint64_t{1024 / 16} << 32;
    constexpr uint64_t kPermuted = uint64_t{1} << 62;
    return kPermuted | kEightRowsApart | (low_ + bytes / 16);
  }

 private:
  unsigned low_;
};

// Comes between any other use of the sums' or the operands' registers and a product.
__device__ __forceinline__ void BeginProducts() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ __forceinline__ void CommitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
// Waits for all but the latest kRunning commits.
template <int kRunning>
__device__ __forceinline__ void AwaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kRunning) : "memory");
}

// Keeps the compiler from moving a use of `sums` across the calls above.
template <int kCount>
__device__ __forceinline__ void Pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

template <int kCount>
__device__ __forceinline__ void Pin(Fragments (&operands)[kCount]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) {
    asm volatile("" : "+r"(operands[i / 4].words[i % 4])::"memory");
  }
}

// An instruction names each register of its sums.
#define REPRISE_SUMS_4(i) \
  "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define REPRISE_SUMS_FROM(i) \
  REPRISE_SUMS_4(i), REPRISE_SUMS_4((i) + 4), REPRISE_SUMS_4((i) + 8), REPRISE_SUMS_4((i) + 12)
#define REPRISE_SUMS_16 REPRISE_SUMS_FROM(0)
#define REPRISE_SUMS_32 REPRISE_SUMS_16, REPRISE_SUMS_FROM(16)
#define REPRISE_SUMS_48 REPRISE_SUMS_32, REPRISE_SUMS_FROM(32)
#define REPRISE_SUMS_64 REPRISE_SUMS_48, REPRISE_SUMS_FROM(48)
#define REPRISE_SUMS_80 REPRISE_SUMS_64, REPRISE_SUMS_FROM(64)
#define REPRISE_SUMS_96 REPRISE_SUMS_80, REPRISE_SUMS_FROM(80)
#define REPRISE_SUMS_112 REPRISE_SUMS_96, REPRISE_SUMS_FROM(96)
#define REPRISE_SUMS_128 REPRISE_SUMS_112, REPRISE_SUMS_FROM(112)
#define REPRISE_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define REPRISE_NAMES_32 \
  REPRISE_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define REPRISE_NAMES_48 \
  REPRISE_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define REPRISE_NAMES_64 \
  REPRISE_NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define REPRISE_NAMES_80 \
  REPRISE_NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define REPRISE_NAMES_96 \
  REPRISE_NAMES_80 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define REPRISE_NAMES_112 \
  REPRISE_NAMES_96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define REPRISE_NAMES_128 \
  REPRISE_NAMES_112       \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define REPRISE_WGMMA_OF(type, count, columns, adds, rest, ...)                      \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " adds                          \
               ", 0;"                                                                \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type \
               " {" REPRISE_NAMES_##count "}, " rest "; }"                           \
               : REPRISE_SUMS_##count                                                \
               : __VA_ARGS__)
#define REPRISE_WGMMA(count, ...)                               \
  if constexpr (kCount == (count) && std::is_same_v<T, Half>) { \
    REPRISE_WGMMA_OF("f16", count, __VA_ARGS__);                \
  } else if constexpr (kCount == (count)) {                     \
    REPRISE_WGMMA_OF("bf16", count, __VA_ARGS__);               \
  }

// sums (64 x 2 kCount) = a (64 x 16) * b^T, added to the old sums if `adds`. Warp w has rows from
// 16 w, and each four of a lane's sums are as MultiplyAdd's for eight columns.
template <class T, int kCount>
__device__ __forceinline__ void StartProduct(float (&sums)[kCount], uint64_t a, uint64_t b,
                                             int adds) {
  static_assert(kCount % 16 == 0 && kCount <= 128 && kCount != 48);
  REPRISE_WGMMA(16, 32, "%18", "%16, %17, adds, 1, 1, 0, 0", "l"(a), "l"(b), "r"(adds))
  REPRISE_WGMMA(32, 64, "%34", "%32, %33, adds, 1, 1, 0, 0", "l"(a), "l"(b), "r"(adds))
  REPRISE_WGMMA(64, 128, "%66", "%64, %65, adds, 1, 1, 0, 0", "l"(a), "l"(b), "r"(adds))
  REPRISE_WGMMA(80, 160, "%82", "%80, %81, adds, 1, 1, 0, 0", "l"(a), "l"(b), "r"(adds))
  REPRISE_WGMMA(96, 192, "%98", "%96, %97, adds, 1, 1, 0, 0", "l"(a), "l"(b), "r"(adds))
  REPRISE_WGMMA(112, 224, "%114", "%112, %113, adds, 1, 1, 0, 0", "l"(a), "l"(b), "r"(adds))
  REPRISE_WGMMA(128, 256, "%130", "%128, %129, adds, 1, 1, 0, 0", "l"(a), "l"(b), "r"(adds))
}

// The same with each warp's share of `a` in its registers, and always added. With kTransposed, b is
// 16 x 2 kCount and row-major.
template <class T, bool kTransposed, int kCount>
__device__ __forceinline__ void StartProduct(float (&sums)[kCount], const Fragments& a,
                                             uint64_t b) {
  static_assert(kCount % (kCount <= 64 ? 16 : 32) == 0 && kCount <= 128);
#define REPRISE_INPUTS \
  "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "l"(b), "n"(int{kTransposed})
  REPRISE_WGMMA(16, 32, "1", "{%16, %17, %18, %19}, %20, adds, 1, 1, %21", REPRISE_INPUTS)
  REPRISE_WGMMA(32, 64, "1", "{%32, %33, %34, %35}, %36, adds, 1, 1, %37", REPRISE_INPUTS)
  REPRISE_WGMMA(48, 96, "1", "{%48, %49, %50, %51}, %52, adds, 1, 1, %53", REPRISE_INPUTS)
  REPRISE_WGMMA(64, 128, "1", "{%64, %65, %66, %67}, %68, adds, 1, 1, %69", REPRISE_INPUTS)
  REPRISE_WGMMA(96, 192, "1", "{%96, %97, %98, %99}, %100, adds, 1, 1, %101", REPRISE_INPUTS)
  REPRISE_WGMMA(128, 256, "1", "{%128, %129, %130, %131}, %132, adds, 1, 1, %133", REPRISE_INPUTS)
#undef REPRISE_INPUTS
}

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_WARPGROUP_H_
