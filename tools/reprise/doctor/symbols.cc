#include "doctor/symbols.h"

#include <cxxabi.h>
#include <fcntl.h>
#include <gelf.h>
#include <regex.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "decode/checkpoint/file.h"

namespace reprise::tool::doctor {
namespace {

std::string Demangle(const std::string& name) {
  // The demangler would also take a plain name such as "f" for a type.
  if (!absl::StartsWith(name, "_Z")) return name;
  const std::unique_ptr<char, decltype(&std::free)> text(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), &std::free);
  return text == nullptr ? name : text.get();
}

bool IsExported(const GElf_Sym& symbol) {
  const int visibility = GELF_ST_VISIBILITY(symbol.st_other);
  // The absolute ones are the names of symbol versions.
  return symbol.st_shndx != SHN_UNDEF && symbol.st_shndx != SHN_ABS &&
         GELF_ST_BIND(symbol.st_info) != STB_LOCAL &&
         (visibility == STV_DEFAULT || visibility == STV_PROTECTED);
}

// The kind of each export, by its raw name.
absl::StatusOr<std::map<std::string, const char*>> ReadExports(const std::string& path) {
  // Opening a named pipe would otherwise block.
  REPRISE_ASSIGN_OR_RETURN(const decode::File file,
                           decode::File::Open(path, O_RDONLY | O_NONBLOCK));
  if (const absl::Status status = file.Size().status(); !status.ok()) {
    return Error(Code::kBadFile, status.message(), "; name a .so file");
  }
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, decltype(&elf_end)> elf(elf_begin(file.fd(), ELF_C_READ, nullptr),
                                                     &elf_end);
  if (elf_kind(elf.get()) != ELF_K_ELF) {
    return Error(Code::kBadFile, path, " is not an ELF file; name a .so file");
  }
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_DYNSYM) continue;
    Elf_Data* const data = elf_getdata(section, nullptr);
    if (data == nullptr) break;
    std::map<std::string, const char*> exports;
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(data, i, &symbol) != nullptr; ++i) {
      if (!IsExported(symbol)) continue;
      const char* const name = elf_strptr(elf.get(), header.sh_link, symbol.st_name);
      if (name == nullptr) {
        return Error(Code::kBadFile, path, " is damaged (", elf_errmsg(-1), "); reinstall it");
      }
      const int type = GELF_ST_TYPE(symbol.st_info);
      exports[name] = type == STT_FUNC || type == STT_GNU_IFUNC ? "function" : "data";
    }
    return exports;
  }
  return Error(Code::kBadFile, path,
               " has no table of exports: it is cut short, or is not a shared library");
}

}  // namespace

absl::StatusOr<Json> ListSymbols(const std::string& path, const std::string& pattern) {
  regex_t regex;
  if (const int error = regcomp(&regex, pattern.c_str(), REG_EXTENDED | REG_ICASE | REG_NOSUB)) {
    char reason[128];
    regerror(error, &regex, reason, sizeof(reason));
    return Error(Code::kInvalidArgument, "\"", pattern, "\" is not a regular expression (", reason,
                 "); write one such as 'attn|gemv', or . for all");
  }
  const absl::Cleanup free_regex = [&regex] { regfree(&regex); };
  const auto matches = [&regex](const std::string& name) {
    return regexec(&regex, name.c_str(), 0, nullptr, 0) == 0;
  };
  REPRISE_ASSIGN_OR_RETURN(const auto exports, ReadExports(path));
  std::multimap<std::string, Json> sorted;
  for (const auto& [raw, kind] : exports) {
    const std::string name = Demangle(raw);
    if (matches(name) || matches(raw)) {
      sorted.emplace(name, Json{{"name", name}, {"raw_name", raw}, {"kind", kind}});
    }
  }
  Json symbols = Json::array();
  for (auto& [name, symbol] : sorted) symbols.push_back(std::move(symbol));
  return Json{{"library", path}, {"exports", exports.size()}, {"symbols", symbols}};
}

}  // namespace reprise::tool::doctor
