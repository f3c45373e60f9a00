// What a shared library exports. The file is only read, so none of its code runs.
#ifndef REPRISE_TOOLS_REPRISE_DOCTOR_SYMBOLS_H_
#define REPRISE_TOOLS_REPRISE_DOCTOR_SYMBOLS_H_

#include <string>

#include "doctor/child.h"
#include "reprise/status.h"

namespace reprise::tool::doctor {

// The exports whose demangled or raw name holds `pattern`, which is a POSIX extended regular
// expression and ignores case.
absl::StatusOr<Json> ListSymbols(const std::string& path, const std::string& pattern);

}  // namespace reprise::tool::doctor

#endif  // REPRISE_TOOLS_REPRISE_DOCTOR_SYMBOLS_H_
