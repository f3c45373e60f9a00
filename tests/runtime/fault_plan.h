// The controls of the faulty driver plug-in, which wraps the CPU's driver.
#ifndef REPRISE_TESTS_RUNTIME_FAULT_PLAN_H_
#define REPRISE_TESTS_RUNTIME_FAULT_PLAN_H_

#include <atomic>
#include <cstdint>

#include "reprise/backend/driver.h"

namespace reprise::test {

struct FaultPlan {
  // Makes one call fail with `failure`, after letting `skipped` calls through.
  void FailAfter(int64_t skipped, Code failure) {
    code = failure;
    failed_call = nullptr;
    calls_to_skip = skipped;
  }
  void Disarm() { calls_to_skip = -1; }

  std::atomic<int64_t> calls_to_skip{-1};
  std::atomic<Code> code{Code::kInternal};
  std::atomic<const char*> failed_call{nullptr};

  // Read when the back end is opened.
  int version = backend::kDriverVersion;
  uint32_t hidden_features = 0;

  // What has been made and not yet destroyed.
  std::atomic<int64_t> bytes{0};
  std::atomic<int64_t> streams{0};
  std::atomic<int64_t> events{0};
  std::atomic<int64_t> graphs{0};
  std::atomic<int64_t> executables{0};
  std::atomic<int64_t> open_captures{0};
};

}  // namespace reprise::test

extern "C" __attribute__((visibility("default"))) reprise::test::FaultPlan* RepriseGetFaultPlan();

#endif  // REPRISE_TESTS_RUNTIME_FAULT_PLAN_H_
