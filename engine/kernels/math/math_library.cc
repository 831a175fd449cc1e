#include "engine/kernels/math/math_library.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/kernels/math/math_source.h"

namespace inferd {
namespace {

struct Function {
  std::string definition;
  std::vector<std::string> calls;  // Every name before a parenthesis, in the library or not.
};
using Library = absl::flat_hash_map<std::string, Function>;

// `number` is a decimal, INF, NAN or a fraction.
std::string Constant(std::string_view number, std::string_view type) {
  number = absl::StripAsciiWhitespace(number);
  const char* end = number.data() + number.size();
  double value = 0;
  double denominator = 1;
  const char* slash = std::from_chars(number.data(), end, value).ptr;
  if (slash != end) std::from_chars(slash + 1, end, denominator);
  value /= denominator;
  return type == "double" ? DoubleLiteral(value) : FloatLiteral(static_cast<float>(value));
}

// Horner's rule for "x; c0, c1, ...".
std::string Polynomial(std::string_view arguments, std::string_view type) {
  const std::vector<std::string_view> parts = absl::StrSplit(arguments, absl::ByAnyChar(";,"));
  std::string sum = Constant(parts.back(), type);
  for (size_t i = parts.size() - 2; i > 0; --i) {
    sum = absl::StrCat("fma(", sum, ", ", parts.front(), ", ", Constant(parts[i], type), ")");
  }
  return sum;
}

// The length of the name or number that `text` starts with, or else 1.
size_t TokenLength(std::string_view text) {
  const bool is_number = absl::ascii_isdigit(text.front());
  size_t length = 0;
  for (const char c : text) {
    const bool in_number =
        is_number && length > 0 && (c == '.' || (c == '-' && text[length - 1] == 'e'));
    if (!absl::ascii_isalnum(c) && c != '_' && !in_number) break;
    ++length;
  }
  return std::max<size_t>(length, 1);
}

// Expands one function's text, from its return type on, and adds it to the library.
void AddFunction(std::string_view text, std::string_view type, Library& library) {
  Function function{.definition = "FUNCTION "};
  while (!text.empty()) {
    const std::string_view token = text.substr(0, TokenLength(text));
    size_t consumed = token.size();
    if (text.starts_with("//")) {
      consumed = text.find('\n');
    } else if (token == "POLY") {
      consumed = text.find(')') + 1;
      function.definition += Polynomial(text.substr(5, consumed - 6), type);
    } else if (token == "INF" || token == "NAN" || token.find('.') != std::string_view::npos) {
      function.definition += Constant(token, type);
    } else {
      function.definition += token;
      if (token.size() > 1 && text.substr(consumed).starts_with('(')) {
        function.calls.emplace_back(token);
      }
    }
    text.remove_prefix(consumed);
  }
  absl::StripTrailingAsciiWhitespace(&function.definition);
  const std::string name = function.calls.front();
  library.emplace(name, std::move(function));
}

void AddSource(std::string_view source, std::string_view type, Library& library) {
  const std::string text = absl::StrReplaceAll(source, {{"$", type}});
  const std::vector<std::string_view> parts = absl::StrSplit(text, "FUNCTION ");
  for (const std::string_view part : std::span(parts).subspan(1)) AddFunction(part, type, library);
}

const Library& GetLibrary() {
  static const absl::NoDestructor<Library> kLibrary([] {
    Library library;
    AddSource(kFloatMathSource, "float", library);
    AddSource(kDoubleMathSource, "double", library);
    for (const char* type : {"float", "double"}) AddSource(kRealMathSource, type, library);
    for (const char* type : {"int", "uint", "i64", "u64"}) {
      AddSource(kIntegerMathSource, type, library);
    }
    return library;
  }());
  return *kLibrary;
}

void Define(std::span<const std::string> names, std::vector<const Function*>& seen,
            std::string& text) {
  for (const std::string& name : names) {
    const auto entry = GetLibrary().find(name);
    if (entry == GetLibrary().end() || std::ranges::contains(seen, &entry->second)) continue;
    seen.push_back(&entry->second);
    Define(entry->second.calls, seen, text);
    // Linked kernels may each bring the same function.
    absl::StrAppend(&text, "#ifndef HAS_", entry->first, "\n#define HAS_", entry->first, "\n",
                    entry->second.definition, "\n#endif\n");
  }
}

}  // namespace

std::string FloatLiteral(float value) {
  return absl::StrFormat("AS_FLOAT(0x%08xu)", std::bit_cast<uint32_t>(value));
}

std::string DoubleLiteral(double value) {
  return absl::StrCat("AS_DOUBLE(", U64Literal(std::bit_cast<uint64_t>(value)), ")");
}

std::string U64Literal(uint64_t value) {
  return absl::StrFormat("MAKE_U64(0x%xu, 0x%xu)", static_cast<uint32_t>(value), value >> 32);
}

bool HasMathFunction(std::string_view name) { return GetLibrary().contains(name); }

std::string DefineMathFunctions(std::span<const std::string> names) {
  std::vector<const Function*> seen;
  std::string text;
  Define(names, seen, text);
  return text;
}

}  // namespace inferd
