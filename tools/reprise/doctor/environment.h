// What a report may show of the environment. Reports get published, so it is a fixed list.
#ifndef REPRISE_TOOLS_REPRISE_DOCTOR_ENVIRONMENT_H_
#define REPRISE_TOOLS_REPRISE_DOCTOR_ENVIRONMENT_H_

#include <map>
#include <string>
#include <vector>

namespace reprise::tool::doctor {

// Empty if the variable is not set.
std::string GetVariable(const std::string& name);

// The entries of a variable such as PATH.
std::vector<std::string> FoldersIn(const std::string& name);

// Those that are set of the variables that choose SDKs, libraries, devices and Reprise's behaviour.
std::map<std::string, std::string> ShownEnvironment();

// `text` with asterisks over the values of all other variables, since a library may print them.
std::string MaskEnvironment(const std::string& text);

}  // namespace reprise::tool::doctor

#endif  // REPRISE_TOOLS_REPRISE_DOCTOR_ENVIRONMENT_H_
