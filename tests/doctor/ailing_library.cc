// A vendor's library, or a plug-in that wraps the CPU's, with the fault that its path names.
#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "cpu/cpu_backend.h"

extern "C" __attribute__((visibility("default"))) const int kAilingTable[2] = {1, 2};

namespace reprise::test {

__attribute__((visibility("default"))) float FusedAttention(const float* values, int index) {
  return values[index];
}

namespace {

bool Ails(const char* fault) {
  Dl_info self = {};
  dladdr(reinterpret_cast<void*>(&Ails), &self);
  return std::strstr(self.dli_fname, fault) != nullptr;
}

[[noreturn]] void Hang() {
  while (true) pause();
}

void Babble() {
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO, /*the messages of the probe*/ 3}) {
    for (int i = 0; i < 1000; ++i) dprintf(fd, "%4000s{\"result\": [\xff\x1b[2J\n", "");
    dprintf(fd, "{\"unfinished\": ");
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::strncmp(*entry, "HF_", 3) == 0) std::fprintf(stderr, "\x1b[31m\xff%s\n", *entry);
  }
}

__attribute__((constructor)) void OnLoad() {
  std::signal(SIGTERM, SIG_IGN);
  if (Ails("babbles")) Babble();
  if (Ails("crashes")) std::abort();
  if (Ails("interrupts")) kill(getppid(), SIGKILL);
  if (Ails("hangs")) Hang();
  if (Ails("exits")) std::_Exit(0);
}

backend::Result AilingNorm(const backend::NormParams& params,
                           const backend::KernelContext& context) {
  if (Ails("crashnorm")) std::abort();
  if (Ails("hangnorm")) Hang();
  backend::NormParams wrong = params;
  if (Ails("wrongnorm")) wrong.norm.epsilon = 0.01F;  // Off by a part in a thousand.
  if (Ails("shortnorm")) --wrong.rows;
  return cpu::GetKernels().value()->portable.norm.launch(wrong, context);
}

backend::Kernels AilingKernels() {
  if (Ails("crashkernels")) std::abort();
  backend::Kernels kernels = *cpu::GetKernels().value();
  kernels.portable.norm.launch = AilingNorm;
  kernels.tuned.linear = {};  // So that decoding uses that norm too.
  if (Ails("sparse")) {
    kernels.portable.checksum = {};
    kernels.portable.store_kv = {};
    kernels.portable.unfold = {};
    kernels.portable.index_tokens = kernels.tuned.index_tokens = {};
    kernels.tuned.wide_linear = cpu::GetKernels().value()->tuned.linear;
    kernels.tuned.wide_linear.accepts = [](const auto& params, const DeviceProperties&) {
      return params.matmul.rows > 1 && params.norm.kind == ops::NormKind::kNone;
    };
    kernels.tuned.embed = kernels.portable.embed;
    // Tuned for another card.
    kernels.tuned.sample = kernels.portable.sample;
    kernels.tuned.sample.accepts = [](const auto&, const DeviceProperties&) { return false; };
  }
  return kernels;
}

}  // namespace
}  // namespace reprise::test

reprise::backend::Driver* RepriseGetDriver(int /*version*/) {
  return reprise::test::Ails("outdated") ? nullptr : reprise::cpu::GetDriver();
}

const reprise::backend::Kernels* RepriseGetKernels(int /*version*/) {
  static const reprise::backend::Kernels kKernels = reprise::test::AilingKernels();
  return &kKernels;
}
