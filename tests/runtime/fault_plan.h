// The controls of the faulty driver plug-in, which wraps the CPU's driver.
#ifndef REPRISE_TESTS_RUNTIME_FAULT_PLAN_H_
#define REPRISE_TESTS_RUNTIME_FAULT_PLAN_H_

#include <cstdint>
#include <set>
#include <string>
#include <utility>

#include "reprise/backend/driver.h"

namespace reprise::test {

// Threads: one at a time, and so the same for the driver.
struct FaultPlan {
  // Makes one call of the driver's method `name` fail, after letting `skipped` of them through.
  void Fail(const std::string& name, Code failure, int64_t skipped = 0) {
    method = name;
    code = failure;
    calls_to_skip = skipped;
  }
  // Whether that call was reached. If it was not, it will no longer fail.
  bool Disarm() { return std::exchange(calls_to_skip, -1) < 0; }

  backend::Result Inject(const char* call) {
    methods_called.insert(call);
    if (method != call || calls_to_skip-- != 0) return {};
    return {code, 999, call, "injected fault"};
  }

  std::string method;
  Code code = Code::kInternal;
  int64_t calls_to_skip = -1;
  std::set<std::string> methods_called;

  // Read when the back end is opened.
  int version = backend::kDriverVersion;
  uint32_t hidden_features = 0;

  // What has been made and not yet destroyed.
  int64_t bytes = 0;
  int64_t streams = 0;
  int64_t events = 0;
  int64_t graphs = 0;
  int64_t executables = 0;
  int64_t open_captures = 0;
};

}  // namespace reprise::test

extern "C" __attribute__((visibility("default"))) reprise::test::FaultPlan* RepriseGetFaultPlan();

#endif  // REPRISE_TESTS_RUNTIME_FAULT_PLAN_H_
