// Running the checks on devices.
#ifndef REPRISE_TOOLS_REPRISE_DOCTOR_SELFTEST_H_
#define REPRISE_TOOLS_REPRISE_DOCTOR_SELFTEST_H_

#include <chrono>
#include <string>
#include <vector>

#include "doctor/child.h"
#include "reprise/status.h"

namespace reprise::tool::doctor {

// A device to test, or one that fails for `fault` without being tested.
struct Subject {
  std::string name;
  std::string fault;
};

// Those that `wanted` names as --device does, or if it is empty, every device and broken back end.
absl::StatusOr<std::vector<Subject>> ChooseSubjects(const Json& survey, const std::string& wanted);

// Tests each in a child. After a crash, another child goes on from the next check.
Json RunSelfTest(const std::vector<Subject>& subjects, std::chrono::seconds limit);

// The child's side: sends the record of each check, from the one with index `first`.
void ProbeChecks(const std::string& device_name, size_t first);

}  // namespace reprise::tool::doctor

#endif  // REPRISE_TOOLS_REPRISE_DOCTOR_SELFTEST_H_
