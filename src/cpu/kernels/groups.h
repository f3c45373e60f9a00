// Kernels come in groups. Each has a source file that is compiled once for each instruction set.
#ifndef REPRISE_CPU_KERNELS_GROUPS_H_
#define REPRISE_CPU_KERNELS_GROUPS_H_

#include "reprise/backend/kernels.h"

// AVX-512, AVX2 and the baseline on x86-64; elsewhere the baseline alone, which on Arm is NEON.
// Scalable vectors cannot be kept in the arrays that the tiles use.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS                                                                 \
  ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | \
   HWY_RVV)
#ifndef __x86_64__
#define HWY_COMPILE_ONLY_STATIC
#endif
#endif

namespace reprise::cpu {

enum class InstructionSet { kAvx512Bf16, kAvx512, kAvx2, kBaseline };

void AddAttentionKernels(InstructionSet set, backend::Kernels& kernels);
void AddExpertKernels(InstructionSet set, backend::Kernels& kernels);
void AddInt8Kernels(InstructionSet set, backend::Kernels& kernels);
void AddLinearKernels(InstructionSet set, backend::Kernels& kernels);
void AddProductKernels(InstructionSet set, backend::Kernels& kernels);
void AddRecurrentKernels(InstructionSet set, backend::Kernels& kernels);
void AddSelectionKernels(InstructionSet set, backend::Kernels& kernels);
void AddTensorKernels(InstructionSet set, backend::Kernels& kernels);
void AddUtilityKernels(InstructionSet set, backend::Kernels& kernels);

}  // namespace reprise::cpu

// Defines one of the above from each instruction set's `template <bool kBf16Pairs> void name`.
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is a template.
#define REPRISE_CPU_KERNEL_GROUP(name)                                                           \
  namespace reprise::cpu {                                                                       \
  void name(InstructionSet set, backend::Kernels& kernels) {                                     \
    void (*const by_set[])(backend::Kernels&) = {                                                \
        HWY_CHOOSE_AVX3(name<true>), HWY_CHOOSE_AVX3(name<false>), HWY_CHOOSE_AVX2(name<false>), \
        &HWY_STATIC_DISPATCH(name<false>)};                                                      \
    by_set[static_cast<int>(set)](kernels);                                                      \
  }                                                                                              \
  }

// NOLINTEND(bugprone-macro-parentheses)

#endif  // REPRISE_CPU_KERNELS_GROUPS_H_
