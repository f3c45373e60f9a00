// `reprise doctor`: what is installed, what works, and why the rest does not.
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <ctime>
#include <fstream>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "command.h"
#include "doctor/child.h"
#include "doctor/probes.h"
#include "doctor/selftest.h"
#include "doctor/survey.h"
#include "doctor/symbols.h"
#include "doctor/text.h"
#include "flags.h"
#include "output.h"

namespace reprise::tool {
namespace doctor {
namespace {

struct DoctorFlags {
  void AddTo(CLI::App& app) {
    const auto non_empty = [](const std::string& text) {
      return text.empty() ? std::nullopt : std::make_optional(text);
    };
    CLI::Option* test = app.add_flag("--selftest", selftest,
                                     "Check each device against the CPU, and write a report");
    AddParsed(app, "--device", device, "Test only this one: auto, cpu, cuda, cuda:1, ...",
              "a device's name", non_empty)
        ->needs(test);
    AddParsed(app, "--report", report, "The report's file (default: a new one in this folder)",
              "a path", non_empty)
        ->type_name("FILE")
        ->needs(test);
    AddNumber<int64_t>(app, "--timeout", timeout,
                       "Seconds that one step of a probe may take (default 60)", 1, 86400);
    // If it allowed extra arguments, CLI11 would split a pattern such as [a,b] into a list.
    app.add_option("--symbols", symbols, "List a library's exports that match a regular expression")
        ->expected(2)
        ->allow_extra_args(false)
        ->option_text("LIB PATTERN")
        ->excludes(test);
    app.add_option("--probe", probe)->allow_extra_args(false)->group("");
  }

  bool selftest = false;
  std::string device;
  std::string report;
  int64_t timeout = 60;
  std::vector<std::string> symbols;
  std::vector<std::string> probe;
  bool json = false;
};

absl::Status RunProbe(const std::vector<std::string>& words) {
  REPRISE_RETURN_IF_ERROR(BecomeChild());
  size_t first = 0;
  if (words[0] == "library" && words.size() == 3) {
    ProbeLibrary(words[1], words[2]);
  } else if (words[0] == "backend" && words.size() == 2) {
    ProbeBackend(words[1]);
  } else if (words[0] == "checks" && words.size() == 3 && absl::SimpleAtoi(words[2], &first)) {
    ProbeChecks(words[1], first);
  } else {
    return Error(Code::kInvalidArgument, "there is no such probe");
  }
  EndChild();
  return absl::OkStatus();
}

absl::Status RunSymbols(const std::string& library, const std::string& pattern, bool json) {
  REPRISE_ASSIGN_OR_RETURN(const Json listing, ListSymbols(library, pattern));
  if (json) return PrintJson(listing);
  REPRISE_RETURN_IF_ERROR(Print(FormatSymbols(listing)));
  PrintNote(absl::StrCat(listing["symbols"].size(), " of ", listing["exports"].get<size_t>(),
                         " exports match"));
  return absl::OkStatus();
}

std::string NewReportName() {
  const std::time_t now = std::time(nullptr);
  char time[32];
  std::strftime(time, sizeof(time), "%Y%m%d-%H%M%S", std::localtime(&now));
  return absl::StrCat("reprise-report-", time, "-", getpid(), ".json");
}

absl::Status WriteReport(const std::string& path, std::ios::openmode mode,
                         const std::string& text) {
  std::ofstream file(path, mode);
  if (file << text << std::flush) return absl::OkStatus();
  return Error(Code::kUnavailable, "cannot write ", path, ": ", std::strerror(errno),
               "; choose another file with --report");
}

absl::Status TestAndReport(const DoctorFlags& flags, Json survey) {
  REPRISE_ASSIGN_OR_RETURN(const auto subjects, ChooseSubjects(survey, flags.device));
  const std::string path = flags.report.empty() ? NewReportName() : flags.report;
  // Finds a bad path before the tests, and leaves an old report whole until they are over.
  REPRISE_RETURN_IF_ERROR(WriteReport(path, std::ios::app, ""));
  Json& selftest = survey["selftest"] = RunSelfTest(subjects, std::chrono::seconds(flags.timeout));
  selftest["report"] = path;
  REPRISE_RETURN_IF_ERROR(WriteReport(path, std::ios::trunc, ToJsonText(survey, 2) + "\n"));
  REPRISE_RETURN_IF_ERROR(flags.json ? PrintJson(survey)
                                     : Print(FormatSurvey(survey) + FormatSelfTest(survey)));
  if (selftest["passed"] == true) return absl::OkStatus();
  return Error(Code::kInternal, "the self-test failed; attach ", path, " to a bug report");
}

absl::Status RunDoctor(const DoctorFlags& flags) {
  if (!flags.probe.empty()) return RunProbe(flags.probe);
  if (!flags.symbols.empty()) return RunSymbols(flags.symbols[0], flags.symbols[1], flags.json);
  Json survey = Survey(std::chrono::seconds(flags.timeout));
  if (flags.selftest) return TestAndReport(flags, std::move(survey));
  return flags.json ? PrintJson(survey) : Print(FormatSurvey(survey));
}

}  // namespace
}  // namespace doctor

Command AddDoctor(CLI::App& app) {
  return AddCommand(app, "doctor", "Report SDKs, libraries and devices, and why any does not work",
                    doctor::RunDoctor);
}

}  // namespace reprise::tool
