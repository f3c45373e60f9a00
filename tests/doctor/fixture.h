// Runs `reprise doctor` in a scratch folder, among the SDKs and plug-ins that a test puts there.
#ifndef REPRISE_TESTS_DOCTOR_FIXTURE_H_
#define REPRISE_TESTS_DOCTOR_FIXTURE_H_

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "checkpoint/scratch_folder.h"
#include "support/test_support.h"

namespace reprise::test {

using Json = nlohmann::json;
using testing::HasSubstr;
using testing::Not;

inline std::string FileText(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

// The element of `list` whose `key` is `value`.
inline Json Named(const Json& list, const std::string& value, const char* key = "name") {
  for (const Json& element : list) {
    if (element.at(key) == value) return element;
  }
  ADD_FAILURE() << "no " << value << " in " << list;
  return {};
}

class DoctorFixture : public testing::Test {
 protected:
  struct Outcome {
    int status;
    std::string out;
    std::string err;

    Json json() const { return Json::parse(out); }
  };

  // An SDK that a variable names comes first, so none that is installed gets loaded.
  DoctorFixture() {
    variables = {{"REPRISE_PLUGIN_PATH", scratch / "plugins"},
                 {"CUDAToolkit_ROOT", REPRISE_STANDINS "/sdks/cuda"},
                 {"REPRISE_KERNELS", "tuned"}};
  }

  Outcome Doctor(std::vector<std::string> words) const {
    words.insert(words.begin(), {REPRISE_TOOL, "doctor"});
    for (const auto& [name, value] : variables) {
      words.insert(words.begin(), absl::StrCat(name, "=", value));
    }
    words.insert(words.begin(), {"env", "-C", scratch.path()});
    std::vector<char*> arguments(words.size() + 1);
    for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
    const std::string out = scratch / "stdout";
    const std::string err = scratch / "stderr";
    const pid_t child = fork();
    if (child == 0) {
      dup2(creat(out.c_str(), 0600), STDOUT_FILENO);
      dup2(creat(err.c_str(), 0600), STDERR_FILENO);
      execvp("env", arguments.data());
      _exit(127);
    }
    int status = 0;
    waitpid(child, &status, 0);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, FileText(out), FileText(err)};
  }

  // The survey's back ends. Whatever else is wrong, it succeeds and finds the CPU.
  Json Backends(const char* timeout = "60") const {
    const Outcome outcome = Doctor({"--json", "--timeout", timeout});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.err, "");
    Json backends = outcome.json()["backends"];
    EXPECT_EQ(Named(backends, "cpu")["status"], "ready");
    return backends;
  }

  void ExpectRefusal(const std::vector<std::string>& words, int status, const char* text) const {
    const Outcome outcome = Doctor(words);
    EXPECT_EQ(outcome.status, status) << outcome.err;
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, HasSubstr(text));
    EXPECT_EQ(std::count(outcome.err.begin(), outcome.err.end(), '\n'), 1) << outcome.err;
  }

  std::string Install(const std::string& file, const std::string& name) const {
    return scratch.Write(name, FileText(file));
  }

  void AddPlugins(const std::string& backend, const char* file = REPRISE_AILING) const {
    for (const char* part : {"_driver.so", "_kernels.so"}) {
      Install(file, "plugins/libreprise_" + backend + part);
    }
  }

  ScratchFolder scratch;
  std::map<std::string, std::string> variables;
};

inline testing::AssertionResult HasProblem(const Json& backend, const std::string& cause,
                                           const std::string& cure) {
  for (const Json& problem : backend.at("problems")) {
    if (absl::StrContains(problem["cause"].get<std::string>(), cause) &&
        absl::StrContains(problem["cure"].get<std::string>(), cure)) {
      return testing::AssertionSuccess();
    }
  }
  return testing::AssertionFailure() << backend.dump(2);
}

}  // namespace reprise::test

#endif  // REPRISE_TESTS_DOCTOR_FIXTURE_H_
