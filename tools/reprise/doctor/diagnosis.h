// From symptoms to causes and cures.
#ifndef REPRISE_TOOLS_REPRISE_DOCTOR_DIAGNOSIS_H_
#define REPRISE_TOOLS_REPRISE_DOCTOR_DIAGNOSIS_H_

#include <string>
#include <vector>

#include "doctor/sdk.h"

namespace reprise::tool::doctor {

struct Problem {
  std::string cause;
  std::string cure;
};

// Explains a message of dlerror. `folders` are the library folders of the vendor's SDKs.
Problem DiagnoseLoadError(const std::string& error, const VendorFacts& vendor,
                          const std::vector<std::string>& folders);

// Finds two of this vendor's SDKs on LD_LIBRARY_PATH, and another vendor's folder there that
// answers to the name of a library in `folders`.
std::vector<Problem> DiagnoseLoaderPath(const SdkLayout& layout,
                                        const std::vector<std::string>& folders);

// Finds other vendors' libraries among the files that the back end's plug-ins were given.
std::vector<Problem> DiagnoseLoadedFiles(const std::string& backend,
                                         const std::vector<std::string>& files);

}  // namespace reprise::tool::doctor

#endif  // REPRISE_TOOLS_REPRISE_DOCTOR_DIAGNOSIS_H_
