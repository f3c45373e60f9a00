// Vendor code runs only in children, which are this program run as `reprise doctor --probe ...`.
#ifndef REPRISE_TOOLS_REPRISE_DOCTOR_CHILD_H_
#define REPRISE_TOOLS_REPRISE_DOCTOR_CHILD_H_

#include <chrono>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "reprise/status.h"

namespace reprise::tool::doctor {

using Json = nlohmann::json;

struct ChildOutcome {
  std::vector<Json> results;  // All that it sent, even if it then failed.
  std::string failure;        // Such as "crashed (Aborted) while counting devices", or empty.
  bool hung = false;
  std::string output;  // The end of its stdout and stderr, with the environment's values masked.
};

// Runs a probe, and kills it and its own children if one step takes longer than `limit`.
// Threads: any.
ChildOutcome RunChild(const std::vector<std::string>& probe, std::chrono::seconds limit);

// The child's side. Its messages have a pipe of their own, so a library may print anything.
absl::Status BecomeChild();
void BeginStep(const std::string& step);  // Such as "counting devices".
void SendResult(const Json& result);
void EndChild();

// JSON text, whatever bytes the strings hold.
std::string ToJsonText(const Json& value, int indent = -1);

}  // namespace reprise::tool::doctor

#endif  // REPRISE_TOOLS_REPRISE_DOCTOR_CHILD_H_
