// The CPU's kernel table, for the instruction set that is chosen when the process first needs it.
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "cpu/cpu_backend.h"
#include "cpu/kernels/groups.h"
#include "hwy/targets.h"

namespace reprise::cpu {
namespace {

bool HasAvx512Bf16() {
#ifdef __x86_64__
  unsigned int eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & (1U << 5)) != 0;
#else
  return false;
#endif
}

absl::StatusOr<InstructionSet> ChooseInstructionSet() {
  const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  const bool avx512 = (targets & HWY_AVX3) != 0;
  const struct {
    const char* name;
    bool available;
    InstructionSet set;
  } best_first[] = {
      {"avx512bf16", avx512 && HasAvx512Bf16(), InstructionSet::kAvx512Bf16},
      {"avx512", avx512, InstructionSet::kAvx512},
      {"avx2", (targets & HWY_AVX2) != 0, InstructionSet::kAvx2},
      {"baseline", true, InstructionSet::kBaseline},
  };
  const char* const wanted = std::getenv("REPRISE_CPU_ISA");
  const bool any = wanted == nullptr || *wanted == '\0';
  for (const auto& [name, available, set] : best_first) {
    if (any ? !available : std::strcmp(wanted, name) != 0) continue;
    if (available) return set;
    return Error(Code::kUnsupported,
                 "REPRISE_CPU_ISA: this processor lacks that instruction set; unset it");
  }
  return Error(Code::kInvalidArgument,
               "REPRISE_CPU_ISA: set it to avx512bf16, avx512, avx2 or baseline");
}

}  // namespace

absl::StatusOr<const backend::Kernels*> GetKernels() {
  REPRISE_ASSIGN_OR_RETURN(const InstructionSet set, ChooseInstructionSet());
  static const backend::Kernels kKernels = [set] {
    backend::Kernels kernels;
    for (const auto add : {AddAttentionKernels, AddExpertKernels, AddInt8Kernels, AddLinearKernels,
                           AddProductKernels, AddRecurrentKernels, AddSelectionKernels,
                           AddTensorKernels, AddUtilityKernels}) {
      add(set, kernels);
    }
    return kernels;
  }();
  return &kKernels;
}

}  // namespace reprise::cpu
