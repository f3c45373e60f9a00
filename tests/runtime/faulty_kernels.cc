// The faulty plug-in's kernels: the CPU's, with launches that can fail like any driver call.
#include "cpu/cpu_backend.h"
#include "runtime/fault_plan.h"

namespace reprise::test {
namespace {

template <auto kSlot>
void WrapLaunch(backend::KernelTable& table) {
  (table.*kSlot).launch = [](const auto& params, const backend::KernelContext& context) {
    const backend::Result injected = RepriseGetFaultPlan()->Inject("LaunchKernel");
    return injected.ok() ? (cpu::GetKernels().value()->portable.*kSlot).launch(params, context)
                         : injected;
  };
}

template <auto... kSlots>
backend::Kernels Wrapped() {
  backend::Kernels kernels;
  kernels.portable = cpu::GetKernels().value()->portable;
  (WrapLaunch<kSlots>(kernels.portable), ...);
  return kernels;
}

}  // namespace
}  // namespace reprise::test

const reprise::backend::Kernels* RepriseGetKernels(int /*version*/) {
  using Table = reprise::backend::KernelTable;
  static const auto kKernels =
      reprise::test::Wrapped<&Table::embed, &Table::norm, &Table::sample, &Table::fill_normal,
                             &Table::matmul, &Table::epilogue, &Table::store_kv, &Table::attend,
                             &Table::gemm, &Table::unfold, &Table::route, &Table::index_tokens,
                             &Table::expand_tokens, &Table::grouped_matmul, &Table::reduce_experts,
                             &Table::causal_conv, &Table::delta_rule, &Table::concat,
                             &Table::copy_pages>();
  return &kKernels;
}
