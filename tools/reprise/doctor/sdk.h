// Finding vendors' SDKs on disk. Nothing here loads or runs any part of one.
#ifndef REPRISE_TOOLS_REPRISE_DOCTOR_SDK_H_
#define REPRISE_TOOLS_REPRISE_DOCTOR_SDK_H_

#include <string>
#include <vector>

namespace reprise::tool::doctor {

// A description from cmake/vendors/.
struct SdkLayout {
  std::string backend;
  std::vector<std::string> variables;
  std::vector<std::string> paths;  // Glob patterns.
  std::string subdirectory;
  std::string compiler;
  std::string header;
  std::string runtime;  // A file name without its version, such as libmusart.so.
  std::string blas;
  std::vector<std::string> foreign_files;  // Any of these marks another vendor's look-alike.
};

const std::vector<SdkLayout>& SdkLayouts();

// What the build has no need to know of a vendor.
struct VendorFacts {
  std::string title;
  std::string driver;  // The library that talks to the kernel driver, without its version.
  std::string collectives;
  std::string version_prefix;  // Of the runtime's calls.
  std::string driver_cure;
  std::string device_cure;
};

// For a back end that is not known, general advice and no names.
VendorFacts FactsOf(const std::string& backend);

// A folder that was tried as an SDK.
struct SdkFolder {
  std::string root;
  std::string found_by;            // A variable's name, or a few words.
  std::string owner;               // The back end whose compiler and header it has, if any.
  std::string rejection;           // Why it holds no SDK of this vendor, or empty.
  std::vector<std::string> lacks;  // What a build would miss in it.
  std::string version;
};

// Every candidate, in the build's order, and then the folder of `loaded_runtime`, if there is one.
std::vector<SdkFolder> SearchForSdk(const SdkLayout& layout, const std::string& loaded_runtime);

// The back end whose SDK the library folder belongs to, judging by the compiler beside it, or "".
std::string OwnerOfLibraryFolder(const std::string& folder);

std::vector<std::string> LibraryFolders(const std::string& root);

// The files in `folders` that are named `name`, or `name` and a version, shortest name first.
std::vector<std::string> FindLibrary(const std::vector<std::string>& folders,
                                     const std::string& name);

// With links resolved, as far as the path exists.
std::string RealPath(const std::string& path);

}  // namespace reprise::tool::doctor

#endif  // REPRISE_TOOLS_REPRISE_DOCTOR_SDK_H_
