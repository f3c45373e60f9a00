// The CPU's kernel tables: one for each instruction set, chosen when the process first needs one.
#include <cstdlib>
#include <cstring>

#include "cpu/cpu_backend.h"
#include "cpu/stream.h"

// AVX-512, AVX2 and the baseline on x86-64; elsewhere the baseline alone, which on Arm is NEON.
// Scalable vectors cannot be kept in the arrays that the tiles use.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS                                                                 \
  ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | \
   HWY_RVV)
#ifdef __x86_64__
#include <cpuid.h>
#else
#define HWY_COMPILE_ONLY_STATIC
#endif
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/kernels.cc"
#include "hwy/foreach_target.h"
// These come after it, to be compiled once for each instruction set.
#include "cpu/kernels/attention-inl.h"
#include "cpu/kernels/elementwise-inl.h"
#include "cpu/kernels/linear-inl.h"
#include "cpu/kernels/sample-inl.h"
#include "hwy/highway.h"

namespace reprise::cpu::HWY_NAMESPACE {

template <class Params, void (*kRun)(const Params&, void*, Team&)>
backend::Result Launch(const Params& params, const backend::KernelContext& context) {
  return Submit(context.stream,
                [params, scratch = context.scratch](Team& team) { kRun(params, scratch, team); });
}

template <auto kRun, class Params>
void Provide(backend::Kernel<Params>& kernel,
             decltype(backend::Kernel<Params>::scratch_bytes) scratch_bytes = nullptr) {
  kernel = {Launch<Params, kRun>, nullptr, scratch_bytes};
}

template <bool kBf16Pairs>
backend::Kernels MakeKernels() {
  backend::Kernels kernels;
  backend::KernelTable& table = kernels.portable;
  Provide<RunEmbed>(table.embed);
  Provide<RunNorm>(table.norm);
  Provide<RunSample>(table.sample, SampleScratch);
  Provide<RunLogProbability>(table.log_probability);
  Provide<RunConvert>(table.convert);
  Provide<RunFillNormal>(table.fill_normal);
  Provide<RunChecksum>(table.checksum);
  Provide<RunMatmul<kBf16Pairs>>(table.matmul, MatmulScratch);
  Provide<RunEpilogue>(table.epilogue);
  Provide<RunStoreKv>(table.store_kv);
  Provide<RunAttend>(table.attend, AttendScratch);
  Provide<RunLinear<kBf16Pairs>>(kernels.tuned.linear, LinearScratch);
  return kernels;
}

}  // namespace reprise::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace reprise::cpu {
namespace {

struct InstructionSet {
  const char* name;
  bool available;
  backend::Kernels (*make_kernels)();
};

bool HasAvx512Bf16() {
#ifdef __x86_64__
  unsigned int eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & (1U << 5)) != 0;
#else
  return false;
#endif
}

// Kernels that all fail, and say what is wrong with REPRISE_CPU_ISA.
template <Code kCode>
backend::Kernels MakeRefusals() {
  const auto refuse = [](auto&... kernels) {
    ((kernels.launch =
          [](const auto&, const backend::KernelContext&) {
            return backend::Result{kCode, 0, "REPRISE_CPU_ISA",
                                   kCode == Code::kUnsupported
                                       ? "this processor lacks that instruction set; unset it"
                                       : "set it to avx512bf16, avx512, avx2 or baseline"};
          }),
     ...);
  };
  backend::Kernels kernels;
  backend::KernelTable& t = kernels.portable;
  refuse(t.embed, t.norm, t.sample, t.log_probability, t.convert, t.fill_normal, t.checksum,
         t.linear, t.matmul, t.epilogue, t.attention, t.store_kv, t.attend);
  return kernels;
}

backend::Kernels ChooseKernels() {
  const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  const bool avx512 = (targets & HWY_AVX3) != 0;
  const InstructionSet best_first[] = {
      {"avx512bf16", avx512 && HasAvx512Bf16(), HWY_CHOOSE_AVX3(MakeKernels<true>)},
      {"avx512", avx512, HWY_CHOOSE_AVX3(MakeKernels<false>)},
      {"avx2", (targets & HWY_AVX2) != 0, HWY_CHOOSE_AVX2(MakeKernels<false>)},
      {"baseline", true, &HWY_STATIC_DISPATCH(MakeKernels<false>)},
  };
  const char* const wanted = std::getenv("REPRISE_CPU_ISA");
  const bool any = wanted == nullptr || *wanted == '\0';
  for (const InstructionSet& set : best_first) {
    if (any ? set.available : std::strcmp(wanted, set.name) == 0) {
      return set.available ? set.make_kernels() : MakeRefusals<Code::kUnsupported>();
    }
  }
  return MakeRefusals<Code::kInvalidArgument>();
}

}  // namespace

const backend::Kernels* GetKernels() {
  static const backend::Kernels kernels = ChooseKernels();
  return &kernels;
}

}  // namespace reprise::cpu
#endif  // HWY_ONCE
