#include "engine/kernels/memory_access.h"

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/kernels/asm_operands.h"

namespace inferd {
namespace {

struct Spelling {
  std::string_view suffix;
  std::string_view type;
  std::string_view zero;
};

const Spelling& SpellingOf(int bytes) {
  static constexpr std::array<Spelling, 5> kSpellings = {{
      {"U8", "uint", "0u"},
      {"U16", "uint", "0u"},
      {"U32", "uint", "0u"},
      {"U32X2", "u32x2", "MAKE_U32X2(0u, 0u)"},
      {"U32X4", "u32x4", "MAKE_U32X4(0u, 0u, 0u, 0u)"},
  }};
  return kSpellings[std::countr_zero(static_cast<unsigned>(bytes))];
}

std::string LoadText(const std::string& buffer, int bytes, const std::string& index) {
  return absl::StrFormat("LOAD_%s(%s, %s)", SpellingOf(bytes).suffix, buffer, index);
}

// The index of the first access, in units of `bytes`.
Expr FirstIndex(const Address& address, int bytes) {
  return FloorDiv(AtLane(address.offset, 0), bytes / SizeOf(address.dtype));
}

}  // namespace

int PowerOfTwoDividing(const Expr& e, int limit) {
  int factor = 1;
  while (factor * 2 <= limit && ExactDiv(e, factor * 2)) factor *= 2;
  return factor;
}

int Address::VectorBytes() const {
  const Expr first = AtLane(offset, 0);
  if (offset != first + Lane(width)) return 0;
  const int size = SizeOf(dtype);
  const int bytes = size * PowerOfTwoDividing(first, std::min(width, kVectorBytes / size));
  return bytes >= 4 ? bytes : 0;
}

std::string MemoryAccess::Join(std::span<const std::string> words) {
  if (words.size() == 1) return words[0];
  return absl::StrCat("MAKE_U32X", words.size(), "(", absl::StrJoin(words, ", "), ")");
}

Words MemoryAccess::Split(const std::string& vector, int count) {
  if (count <= 1) return {vector};
  Words words;
  for (const char field : std::string_view("xyzw", count)) words.push_back(vector + '.' + field);
  return words;
}

Words MemoryAccess::Read(const std::string& buffer, int bytes, const Expr& index,
                         const std::string& test) {
  const Spelling& spelling = SpellingOf(bytes);
  // A negative constant lies in padding and is never read, but GLSL refuses it even in dead code.
  const std::string load =
      LoadText(buffer, bytes, code_.Int(index.AsConstant() ? Max(index, 0) : index));
  return code_.Memoize(absl::StrCat(load, test), [&] {
    if (test.empty()) return Split(code_.Var(spelling.type, load), bytes / 4);
    const std::string bits = code_.Var(spelling.type, spelling.zero);
    code_.Line("if (%s) %s = %s;", test, bits, load);
    return Split(bits, bytes / 4);
  });
}

Words MemoryAccess::Preload(const Address& address) {
  const int size = SizeOf(address.dtype);
  const int vector = address.VectorBytes();
  const int bytes = vector > 0 ? vector : size;
  Words all;
  for (int i = 0; i < address.width * size / bytes; ++i) {
    const Expr index = vector > 0 ? FirstIndex(address, bytes) + i : AtLane(address.offset, i);
    const Words words = code_.Memoize(LoadText(address.buffer, bytes, code_.Int(index)), [&] {
      // The compiler does not move a constant into the instruction by itself.
      constexpr int64_t kMostBytes = 1 << 22;
      const int64_t fixed = std::clamp<int64_t>(index.constant(), 0, kMostBytes / bytes);
      Words registers(std::max(bytes / 4, 1));
      for (std::string& word : registers) word = code_.Var("uint", "0u");
      AsmOperands operands;
      const std::string to = operands.Outs("=r", registers);
      const std::string from = operands.In("l", absl::StrFormat("%s + (i64)%s * %d", address.buffer,
                                                                code_.Int(index - fixed), bytes));
      const std::string type =
          bytes > 4 ? absl::StrCat("v", bytes / 4, ".u32") : absl::StrCat("u", bytes * 8);
      code_.Line("%s", operands.Statement(absl::StrFormat("ld.global.%s %s, [%s+%d];", type, to,
                                                          from, fixed * bytes)));
      return registers;
    });
    all.insert(all.end(), words.begin(), words.end());
  }
  return all;
}

void MemoryAccess::Write(const std::string& buffer, int bytes, const Expr& index,
                         std::span<const std::string> words) {
  code_.Line("STORE_%s(%s, %s, %s);", SpellingOf(bytes).suffix, buffer, code_.Int(index),
             code_.Let(SpellingOf(bytes).type, Join(words)));
}

Words MemoryAccess::LoadWords(const Address& address, const std::string& test) {
  const int bytes = address.VectorBytes();
  const Expr first = FirstIndex(address, bytes);
  Words words;
  for (int i = 0; i < address.width * SizeOf(address.dtype) / bytes; ++i) {
    const Words part = Read(address.buffer, bytes, first + i, test);
    words.insert(words.end(), part.begin(), part.end());
  }
  return words;
}

Lanes MemoryAccess::Load(const Address& address, const std::string& test) {
  if (address.VectorBytes() > 0) return Unpack(address.dtype, LoadWords(address, test));
  const int size = SizeOf(address.dtype);
  Lanes values;
  for (int lane = 0; lane < address.width; ++lane) {
    const Words bits = Read(address.buffer, size, AtLane(address.offset, lane), test);
    values.push_back(
        size >= 4 ? Unpack(address.dtype, bits)[0]
                  : code_.Let(RegisterType(address.dtype), math_.FromBits(address.dtype, bits[0])));
  }
  return values;
}

void MemoryAccess::Store(const Address& address, const Lanes& values) {
  const int size = SizeOf(address.dtype);
  if (const int bytes = address.VectorBytes(); bytes > 0) {
    const Words words = Pack(address.dtype, values);
    const size_t count = bytes / 4;
    const Expr first = FirstIndex(address, bytes);
    for (int i = 0; i * count < words.size(); ++i) {
      Write(address.buffer, bytes, first + i, std::span(words).subspan(i * count, count));
    }
    return;
  }
  for (int lane = 0; lane < address.width; ++lane) {
    const Words bits = size >= 4 ? Pack(address.dtype, {values[lane]})
                                 : Words{math_.ToBits(address.dtype, values[lane])};
    Write(address.buffer, size, AtLane(address.offset, lane), bits);
  }
}

Words MemoryAccess::Pack(DType type, const Lanes& values) {
  const int size = SizeOf(type);
  const int per_word = std::max(4 / size, 1);
  Words words;
  for (size_t i = 0; i < values.size(); i += per_word) {
    if (type == DType::kF16) {
      words.push_back(
          code_.Let("uint", absl::StrFormat("PACK_HALVES(%s, %s)", values[i], values[i + 1])));
    } else if (size == 8) {
      const std::string bits = code_.Let("u64", math_.ToBits(type, values[i]));
      words.push_back(absl::StrFormat("CAST(uint, %s)", bits));
      words.push_back(absl::StrFormat("CAST(uint, %s >> 32)", bits));
    } else {
      std::string word = absl::StrCat("(", math_.ToBits(type, values[i]), ")");
      for (int j = 1; j < per_word; ++j) {
        absl::StrAppendFormat(&word, " | ((%s) << %d)", math_.ToBits(type, values[i + j]),
                              8 * size * j);
      }
      words.push_back(code_.Let("uint", word));
    }
  }
  return words;
}

Lanes MemoryAccess::Unpack(DType type, std::span<const std::string> words) {
  const int size = SizeOf(type);
  Lanes values;
  const auto add = [&](const std::string& text) {
    values.push_back(code_.Let(RegisterType(type), text));
  };
  for (size_t i = 0; i < words.size(); i += size == 8 ? 2 : 1) {
    if (type == DType::kF16) {
      add(absl::StrFormat("HALF_LOW(%s)", words[i]));
      add(absl::StrFormat("HALF_HIGH(%s)", words[i]));
    } else if (size == 8) {
      add(math_.FromBits(
          type, code_.Let("u64", absl::StrFormat("MAKE_U64(%s, %s)", words[i], words[i + 1]))));
    } else if (size == 4) {
      add(math_.FromBits(type, words[i]));
    } else {
      for (int shift = 0; shift < 32; shift += 8 * size) {
        add(math_.FromBits(type, code_.Let("uint", absl::StrFormat("(%s >> %d) & %du", words[i],
                                                                   shift, (1 << 8 * size) - 1))));
      }
    }
  }
  return values;
}

}  // namespace inferd
