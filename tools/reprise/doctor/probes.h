// The probes that a child runs for the survey. Each sends its findings as results.
#ifndef REPRISE_TOOLS_REPRISE_DOCTOR_PROBES_H_
#define REPRISE_TOOLS_REPRISE_DOCTOR_PROBES_H_

#include <string>

namespace reprise::tool::doctor {

// Loads one library, and sends its "error", or else the vendors' "files" that came with it and the
// versions that it gives.
void ProbeLibrary(const std::string& backend, const std::string& path);

// Sends a "status" and its "reason" if the back end does not open, and otherwise each device: first
// its properties, then all of it, so that a crash in its kernels does not hide it.
void ProbeBackend(const std::string& backend);

}  // namespace reprise::tool::doctor

#endif  // REPRISE_TOOLS_REPRISE_DOCTOR_PROBES_H_
