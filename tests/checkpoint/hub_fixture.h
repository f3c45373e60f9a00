// A scratch home folder, and a mock hub that serves org/model in the real one's manner.
#ifndef REPRISE_TESTS_CHECKPOINT_HUB_FIXTURE_H_
#define REPRISE_TESTS_CHECKPOINT_HUB_FIXTURE_H_

#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "checkpoint/loopback_server.h"
#include "checkpoint/scratch_folder.h"
#include "decode/checkpoint/json.h"
#include "reprise/decode/hub.h"
#include "support/test_support.h"

namespace reprise::test {

class HubTest : public testing::Test {
 protected:
  using Request = LoopbackServer::Request;
  using Reply = LoopbackServer::Reply;

  static constexpr char kRepo[] = "org/model";
  static constexpr char kRepoFolder[] = ".cache/huggingface/hub/models--org--model";

  HubTest() {
    for (const char* name :
         {"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HF_TOKEN",
          "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN",
          "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
      unsetenv(name);
    }
    Set("HOME", home_.path());
    Set("HF_ENDPOINT", hub_.url() + "/");
    Set("HF_HUB_DOWNLOAD_TIMEOUT", "300");
    Set("no_proxy", "*");
  }

  static void Set(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }
  static std::string EtagOf(const std::string& bytes) {
    return absl::StrCat(absl::Hex(std::hash<std::string>()(bytes)));
  }

  std::string InRepo(const std::string& path) const { return home_ / kRepoFolder + "/" + path; }
  std::string Snapshot() const { return InRepo("snapshots/" + commit_); }

  void ExpectResolves(const decode::HubOptions& options = {}) {
    const absl::StatusOr<std::string> folder = decode::ResolveModel(kRepo, options);
    ASSERT_OK(folder);
    EXPECT_EQ(*folder, Snapshot());
    for (const auto& [name, bytes] : files_) {
      EXPECT_TRUE(decode::ReadFile(*folder + "/" + name).value_or("absent") == bytes) << name;
    }
  }

  // Small files come from the hub itself. For weights it redirects to storage on another port.
  Reply ServeHub(const Request& request) const {
    const std::vector<std::string> parts = absl::StrSplit(request.path, absl::MaxSplits('/', 5));
    if (!absl::StartsWith(request.path, "/org/model/resolve/")) {
      return {401, {{"X-Error-Message", "Invalid username or password."}}};
    }
    if (parts[4] != "main" && parts[4] != "refs%2Fpr%2F1" && parts[4] != commit_) {
      return {404, {{"X-Error-Code", "RevisionNotFound"}}};
    }
    const std::string name = absl::StrReplaceAll(parts[5], {{"%20", " "}, {"%23", "#"}});
    Reply reply = {200, {{"X-Repo-Commit", commit_}}};
    if (files_.count(name) == 0) {
      reply.status = 404;
      reply.headers["X-Error-Code"] = "EntryNotFound";
    } else if (absl::EndsWith(name, ".safetensors")) {
      reply.status = 302;
      reply.headers["X-Linked-Etag"] = "\"" + EtagOf(files_.at(name)) + "\"";
      reply.headers["X-Linked-Size"] = absl::StrCat(files_.at(name).size());
      reply.headers["Location"] = storage_.url() + "/" + EtagOf(files_.at(name));
    } else {
      reply.body = files_.at(name);
      reply.headers["ETag"] = "W/\"" + EtagOf(reply.body) + "\"";
    }
    return reply;
  }

  Reply ServeStorage(const Request& request) const {
    Reply reply;
    for (const auto& file : files_) {
      if (request.path == "/" + EtagOf(file.second)) reply.body = file.second;
    }
    if (const std::string range = request.Header("Range"); !range.empty()) {
      const size_t first = std::stoul(std::string(absl::StripPrefix(range, "bytes=")));
      reply.status = 206;
      reply.headers["Content-Range"] =
          absl::StrCat("bytes ", first, "-", reply.body.size() - 1, "/", reply.body.size());
      reply.body.erase(0, first);
    }
    return reply;
  }

  static std::string Weights() {
    std::string bytes;
    for (int i = 0; i < 5000; ++i) absl::StrAppend(&bytes, i, " ");
    return bytes;
  }

  ScratchFolder home_;
  std::string commit_ = std::string(40, 'a');
  std::map<std::string, std::string> files_ = {
      {"config.json", "{\"config\": 1}"},        {"tokenizer.json", "{\"tokenizer\": 1}"},
      {"tokenizer_config.json", "{}"},           {"special_tokens_map.json", "{\"map\": 1}"},
      {"chat_template.jinja", "{{ messages }}"}, {"model.safetensors", Weights()}};
  // A test changes replies through these, between its calls.
  std::function<void(const Request&, Reply&)> edit_hub_;
  std::function<void(const Request&, Reply&)> edit_storage_;

  LoopbackServer storage_{[this](const Request& request) {
    Reply reply = ServeStorage(request);
    if (edit_storage_) edit_storage_(request, reply);
    return reply;
  }};
  LoopbackServer hub_{[this](const Request& request) {
    Reply reply = ServeHub(request);
    if (edit_hub_) edit_hub_(request, reply);
    return reply;
  }};
};

}  // namespace reprise::test

#endif  // REPRISE_TESTS_CHECKPOINT_HUB_FIXTURE_H_
