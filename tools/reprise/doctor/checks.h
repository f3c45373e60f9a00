// The self-test's checks. They run in a child, on one device.
#ifndef REPRISE_TOOLS_REPRISE_DOCTOR_CHECKS_H_
#define REPRISE_TOOLS_REPRISE_DOCTOR_CHECKS_H_

#include <functional>
#include <string>
#include <vector>

#include "doctor/child.h"
#include "reprise/status.h"
#include "reprise/stream.h"

namespace reprise::tool::doctor {

struct Check {
  std::string name;  // Its suite, a slash and a few words.
  // It may add measurements and a "detail" to `record`, and a "result" of "skipped".
  std::function<absl::Status(StreamView stream, Json& record)> run;
};

// Marks a check as one that does not apply to the device.
inline absl::Status Skip(Json& record, const char* reason) {
  record.update({{"result", "skipped"}, {"detail", reason}});
  return absl::OkStatus();
}

void AddRuntimeChecks(std::vector<Check>& checks);
void AddOperatorChecks(std::vector<Check>& checks);
void AddDecodeChecks(std::vector<Check>& checks);

}  // namespace reprise::tool::doctor

#endif  // REPRISE_TOOLS_REPRISE_DOCTOR_CHECKS_H_
