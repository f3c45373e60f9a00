#include "doctor/selftest.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "doctor/checks.h"
#include "output.h"

namespace reprise::tool::doctor {
namespace {

std::vector<Check> AllChecks() {
  std::vector<Check> checks;
  AddRuntimeChecks(checks);
  AddOperatorChecks(checks);
  AddDecodeChecks(checks);
  return checks;
}

Json CheckRecord(const std::string& name, const char* result, const std::string& detail) {
  return {{"name", name}, {"result", result}, {"detail", detail}};
}

absl::Status RunCheck(const std::string& device_name, const Check& check, Json& record) {
  REPRISE_ASSIGN_OR_RETURN(const Device device, Device::Open(device_name));
  REPRISE_ASSIGN_OR_RETURN(const Stream stream, Stream::Create(device));
  const absl::Status status = check.run(stream, record);
  // A fault in work that is still queued belongs to this check, and not to the next.
  const absl::Status drained = stream.Synchronize();
  return status.ok() ? drained : status;
}

Json CollectRecords(const std::string& device, std::chrono::seconds limit, std::string& output) {
  const std::vector<Check> checks = AllChecks();
  Json records = Json::array();
  while (records.size() < checks.size()) {
    const ChildOutcome outcome = RunChild({"checks", device, absl::StrCat(records.size())}, limit);
    for (const Json& record : outcome.results) records.push_back(record);
    output += outcome.output;
    if (outcome.failure.empty()) break;
    const bool finished = records.size() >= checks.size();
    records.push_back(CheckRecord(finished ? "runtime/exit" : checks[records.size()].name, "failed",
                                  outcome.failure));
    // Each further check could take the whole time limit.
    while (outcome.hung && records.size() < checks.size()) {
      records.push_back(CheckRecord(checks[records.size()].name, "skipped", "the device hung"));
    }
  }
  return records;
}

Json TestSubject(const Subject& subject, std::chrono::seconds limit) {
  std::string output;
  const Json records = subject.fault.empty()
                           ? CollectRecords(subject.name, limit, output)
                           : Json::array({CheckRecord("runtime/open", "failed", subject.fault)});
  Json tested = {{"name", subject.name}, {"checks", records}, {"output", output}};
  for (const char* result : {"passed", "failed", "skipped"}) {
    tested[result] = std::count_if(records.begin(), records.end(),
                                   [&](const Json& record) { return record["result"] == result; });
  }
  return tested;
}

}  // namespace

absl::StatusOr<std::vector<Subject>> ChooseSubjects(const Json& survey, const std::string& wanted) {
  std::vector<Subject> all;
  std::vector<std::string> names;
  const std::string wanted_backend = wanted.substr(0, wanted.find(':'));
  for (const Json& backend : survey["backends"]) {
    if (backend["name"] == wanted_backend && backend["devices"].empty()) {
      return std::vector<Subject>{{wanted, backend["reason"]}};
    }
    if (backend["status"] == "broken") all.push_back({backend["name"], backend["reason"]});
    for (const Json& device : backend["devices"]) {
      all.push_back({device["name"], ""});
      names.push_back(device["name"]);
    }
  }
  if (wanted.empty()) return all;
  const std::string name = wanted == wanted_backend ? wanted + ":0" : wanted;
  for (const Subject& subject : all) {
    if (wanted == "auto" || subject.name == name) return std::vector{subject};
  }
  return Error(Code::kNoDevice, "no device ", wanted, "; choose one of ",
               absl::StrJoin(names, ", "));
}

Json RunSelfTest(const std::vector<Subject>& subjects, std::chrono::seconds limit) {
  Json selftest = {{"passed", !subjects.empty()}, {"devices", Json::array()}};
  for (const Subject& subject : subjects) {
    PrintNote("testing " + subject.name);
    selftest["devices"].push_back(TestSubject(subject, limit));
    if (selftest["devices"].back()["failed"] != 0) selftest["passed"] = false;
  }
  return selftest;
}

void ProbeChecks(const std::string& device_name, size_t first) {
  const std::vector<Check> checks = AllChecks();
  for (size_t i = first; i < checks.size(); ++i) {
    BeginStep("running the check");
    Json record = CheckRecord(checks[i].name, "passed", "");
    if (const absl::Status status = RunCheck(device_name, checks[i], record); !status.ok()) {
      record.update(CheckRecord(checks[i].name, "failed", absl::StrCat(status.message())));
    }
    SendResult(record);
  }
}

}  // namespace reprise::tool::doctor
