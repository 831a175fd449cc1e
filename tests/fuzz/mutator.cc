#include "tests/fuzz/mutator.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>
#include <random>
#include <ranges>
#include <string>
#include <vector>

#include "absl/log/globals.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace inferd {
namespace {

namespace protobuf = google::protobuf;
using Field = protobuf::FieldDescriptor;

constexpr int64_t kEdges[] = {INT64_MIN,        INT64_MIN + 1, INT32_MIN,  1 << 16,
                              1 << 30,          INT32_MAX,     UINT32_MAX, int64_t{1} << 32,
                              int64_t{1} << 62, INT64_MAX};
constexpr double kReals[] = {0, -1, 0.5, 1e-30, 1e9, 1e30, -1e30, INFINITY, NAN};

class Mutator {
 public:
  Mutator(protobuf::Message& root, unsigned seed) : random_(seed) { Survey(root); }

  // Changes a field that is set, or now and then any other.
  void Mutate() {
    if (!places_.empty() && Below(8) != 0) return Change(Pick(places_));
    protobuf::Message* message = Pick(messages_);
    const protobuf::Descriptor& type = *message->GetDescriptor();
    if (type.field_count() > 0) Change({message, type.field(Below(type.field_count()))});
  }

 private:
  struct Place {
    protobuf::Message* message;
    const Field* field;
  };

  void Survey(protobuf::Message& message) {
    messages_.push_back(&message);
    const protobuf::Reflection& access = *message.GetReflection();
    std::vector<const Field*> fields;
    access.ListFields(message, &fields);
    for (const Field* field : fields) {
      // Sizes, axes and attributes are what most code turns on.
      places_.insert(places_.end(), field->cpp_type() == Field::CPPTYPE_INT64 ? 4 : 1,
                     {&message, field});
      if (field->cpp_type() == Field::CPPTYPE_STRING && !field->is_repeated()) {
        texts_.push_back(access.GetString(message, field));
      }
      if (field->message_type() == nullptr) continue;
      if (!field->is_repeated()) Survey(*access.MutableMessage(&message, field));
      for (int i = 0; field->is_repeated() && i < access.FieldSize(message, field); ++i) {
        Survey(*access.MutableRepeatedMessage(&message, field, i));
      }
    }
  }

  void Change(Place place) {
    const auto [message, field] = place;
    const protobuf::Reflection& access = *message->GetReflection();
    if (!field->is_repeated())
      return Below(10) == 0 ? access.ClearField(message, field) : Put(place);
    // Appends an element, moves it anywhere, and drops none, one or two from the end.
    Put(place);
    const int size = access.FieldSize(*message, field);
    access.SwapElements(message, field, Below(size), size - 1);
    for (int drops = std::min((Below(4) + 1) / 2, size); drops > 0; --drops) {
      access.RemoveLast(message, field);
    }
  }

  // Sets a field, or appends to it.
  void Put(Place place) {
    const auto [message, field] = place;
    const protobuf::Reflection& access = *message->GetReflection();
    const int count = field->is_repeated() ? access.FieldSize(*message, field) : 0;
#define INFERD_PUT(Type, value)                                   \
  (field->is_repeated() ? access.Add##Type(message, field, value) \
                        : access.Set##Type(message, field, value))
    switch (field->cpp_type()) {
      case Field::CPPTYPE_INT32:
        return INFERD_PUT(Int32, Integer());
      case Field::CPPTYPE_INT64:
        return INFERD_PUT(Int64, Integer());
      case Field::CPPTYPE_UINT32:
        return INFERD_PUT(UInt32, Integer());
      case Field::CPPTYPE_UINT64:
        return INFERD_PUT(UInt64, Integer());
      case Field::CPPTYPE_DOUBLE:
        return INFERD_PUT(Double, Pick(kReals));
      case Field::CPPTYPE_FLOAT:
        return INFERD_PUT(Float, Pick(kReals));
      case Field::CPPTYPE_BOOL:
        return INFERD_PUT(Bool, Below(2) == 0);
      case Field::CPPTYPE_ENUM:
        return INFERD_PUT(Enum,
                          field->enum_type()->value(Below(field->enum_type()->value_count())));
      case Field::CPPTYPE_STRING:
        return INFERD_PUT(String,
                          Text(field->is_repeated() ? "" : access.GetString(*message, field)));
      case Field::CPPTYPE_MESSAGE:
        protobuf::Message* added = field->is_repeated() ? access.AddMessage(message, field)
                                                        : access.MutableMessage(message, field);
        if (count > 0) added->CopyFrom(access.GetRepeatedMessage(*message, field, Below(count)));
    }
#undef INFERD_PUT
  }

  int64_t Integer() { return Below(3) == 0 ? Pick(kEdges) : Below(Below(4) == 0 ? 28 : 9) - 3; }

  // Another text of the message, which links what is named by it, or a change to this one.
  std::string Text(std::string text) {
    if (Below(2) == 0) return Pick(texts_);
    const size_t size = text.size();
    text.resize(size + 8);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
    return text;
  }

  int Below(size_t limit) { return static_cast<int>(random_() % limit); }

  template <typename List>
  std::ranges::range_value_t<List> Pick(const List& list) {
    return list[Below(std::size(list))];
  }

  std::minstd_rand random_;
  std::vector<protobuf::Message*> messages_;
  std::vector<Place> places_;
  std::vector<std::string> texts_ = {""};
};

}  // namespace

size_t MutateMessage(protobuf::Message& scratch, Format format, std::span<uint8_t> room,
                     size_t size, unsigned seed) {
  absl::SetMinLogLevel(
      absl::LogSeverityAtLeast::kFatal);  // Protobuf logs each text that it refuses.
  std::string bytes(AsText(room.data(), size));
  const bool text = format == Format::kText;
  if (seed % 5 != 0 && (text ? protobuf::TextFormat::ParseFromString(bytes, &scratch)
                             : scratch.ParseFromString(bytes))) {
    Mutator(scratch, seed).Mutate();
    const bool written = text ? protobuf::TextFormat::PrintToString(scratch, &bytes)
                              : scratch.SerializeToString(&bytes);
    if (written && bytes.size() <= room.size()) {
      std::memcpy(room.data(), bytes.data(), bytes.size());
      return bytes.size();
    }
  }
  return LLVMFuzzerMutate(room.data(), size, room.size());
}

}  // namespace inferd
