#include "tests/support/random_graph.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "tests/support/layers.h"

namespace inferd {
namespace {

constexpr int64_t kMaxElements = 6000;  // At the examples.

// An fp32 value. An exact one is a small multiple of 1/8, the same in any order of evaluation.
struct Item {
  Value value = nullptr;
  bool exact = false;
};

using Index = std::vector<std::optional<Expr>>;

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed), layers_(&b_, seed) {}

  absl::StatusOr<Graph> Generate() {
    const Expr batch = OneIn(4) ? Expr(Pick({1, 2, 3})) : sizes_.NewSymbol(3);
    length_ = sizes_.NewSymbol(5);
    spare_rows_ = !OneIn(3);
    const Shape first = InputShape(batch);
    pool_.push_back({b_.Input(DType::kF32, first), true});
    if (OneIn(2))
      pool_.push_back({b_.Input(DType::kF32, OneIn(2) ? first : InputShape(batch)), true});

    static constexpr std::array kSteps = {
        &Generator::Unary,   &Generator::Binary,  &Generator::Binary,  &Generator::Discrete,
        &Generator::Permute, &Generator::Permute, &Generator::Regroup, &Generator::Regroup,
        &Generator::Cut,     &Generator::Grow,    &Generator::Join,    &Generator::Lookup,
        &Generator::Update,  &Generator::Fold,    &Generator::Rows,    &Generator::Product,
        &Generator::Product, &Generator::Image,   &Generator::Image,   &Generator::Control};
    for (int steps = 2 + Below(12), tries = 0; steps > 0 && tries < 100; ++tries) {
      const Item x = OneIn(4) ? pool_[Below(pool_.size())] : pool_.back();
      const Item y = (this->*kSteps[Below(kSteps.size())])(x);
      if (y.value == nullptr || y.value->rank() == 0 || y.value->rank() > 5 ||
          sizes_.Example(y.value->size()) > kMaxElements) {
        continue;
      }
      pool_.push_back(y);
      --steps;
    }
    std::vector<Value> outputs = {pool_.back().value};
    const Item other = pool_[Below(pool_.size())];
    if (OneIn(2)) outputs.push_back(other.exact && OneIn(2) ? Integers(other.value) : other.value);
    return b_.Finish(std::move(outputs));
  }

 private:
  int Below(size_t limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(int odds) { return Below(odds) == 0; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }
  // Most graphs leave the first axis alone, so that many can be batched.
  int Axis(Value x) {
    return spare_rows_ && x->rank() > 1 ? 1 + Below(x->rank() - 1) : Below(x->rank());
  }
  Value Number(double value) { return b_.Scalar(DType::kF32, value); }
  Value Squash(Value x) { return b_.Map(Fn::kTanh, {x}); }
  Value Integers(Value exact) {
    return b_.Cast(b_.Map(Fn::kMul, {exact, Number(8)}), Pick({DType::kI32, DType::kI64}));
  }

  Shape InputShape(const Expr& batch) {
    for (;;) {
      Shape shape = {batch};
      for (int rank = Pick({1, 2, 2, 3, 3, 3}); rank > 0; --rank) {
        shape.push_back(OneIn(5)    ? length_
                        : OneIn(60) ? 0
                                    : Pick({1, 2, 3, 4, 5, 6, 7, 8, 13, 16, 32, 40, 67}));
      }
      if (sizes_.Example(inferd::Product(shape)) <= kMaxElements / 2) return shape;
    }
  }

  // Something that broadcasts to the shape of `x`.
  Item Partner(Item x) {
    std::vector<Item> alike;
    std::ranges::copy_if(pool_, std::back_inserter(alike),
                         [&](const Item& item) { return item.value->shape == x.value->shape; });
    if (!alike.empty() && OneIn(2)) return alike[Below(alike.size())];
    if (OneIn(5)) {
      const Value largest = b_.Reduce(Fn::kMax, x.value, std::vector{Axis(x.value)}, true);
      return {b_.Map(Fn::kMax, {largest, Number(-2)}), x.exact};
    }
    if (OneIn(6)) {
      const Expr at = Coords(x.value->shape)[Axis(x.value)];
      return {b_.Cast(b_.Iota(x.value->shape, Mod(at + Pick<Expr>({0, length_}), 3)), DType::kF32),
              true};
    }
    Dims dims;
    for (const Expr& size : x.value->shape)
      dims.push_back(OneIn(2) ? size.AsConstant().value_or(1) : 1);
    return {layers_.Weights(dims), true};
  }

  Item Unary(Item x) {
    if (OneIn(3)) return {b_.Map(Pick({Fn::kNeg, Fn::kAbs, Fn::kCopy}), {x.value}), x.exact};
    if (OneIn(3))
      return {b_.Map(Pick({Fn::kMul, Fn::kDiv}), {x.value, Number(Pick({0.7, 1.5, -1.1}))})};
    return {b_.Map(Pick({Fn::kTanh, Fn::kSigmoid, Fn::kErf, Fn::kAtan, Fn::kSin}), {x.value})};
  }

  Item Binary(Item x) {
    Item y = Partner(x);
    const Fn fn = Pick({Fn::kAdd, Fn::kAdd, Fn::kSub, Fn::kMul, Fn::kMin, Fn::kMax});
    if (fn == Fn::kMul) y = {Squash(y.value)};
    if (OneIn(2)) std::swap(x, y);
    return {b_.Map(fn, {x.value, y.value}), x.exact && y.exact};
  }

  Item Discrete(Item x) {
    const Item y = Partner(x);
    if (!x.exact || !y.exact) return {};
    switch (Below(5)) {
      case 0:
        return {b_.Map(Pick({Fn::kRound, Fn::kFloor, Fn::kSign}), {x.value}), true};
      case 1:
        return {
            b_.Cast(b_.Cast(x.value, Pick({DType::kF16, DType::kBF16, DType::kI8, DType::kBool})),
                    DType::kF32),
            true};
      case 2: {
        const Value a = b_.Cast(Integers(x.value), DType::kI64);
        const Value c = b_.Cast(Integers(y.value), DType::kI64);
        const Value mixed = b_.Map(Pick({Fn::kMul, Fn::kDiv, Fn::kXor}), {a, c});
        return {b_.Cast(b_.Map(Fn::kRem, {mixed, b_.Scalar(DType::kI64, 3)}), DType::kF32), true};
      }
      case 3: {
        const Value order = b_.ArgSort(x.value, Axis(x.value), OneIn(2));
        return {b_.Cast(b_.Map(Fn::kRem, {order, b_.Scalar(DType::kI64, 3)}), DType::kF32), true};
      }
      default: {
        const Item z = Partner(x);
        const Value test = b_.Map(Pick({Fn::kLess, Fn::kEqual}), {x.value, y.value});
        return {b_.Map(Fn::kSelect, {test, z.value, x.value}), z.exact};
      }
    }
  }

  Item Permute(Item x) {
    std::vector<int> order(x.value->rank());
    std::iota(order.begin(), order.end(), 0);
    for (int swaps = 2; swaps > 0; --swaps) {
      const int axis = Axis(x.value);
      std::swap(order[axis], order[Axis(x.value)]);
    }
    return {b_.Transpose(x.value, order), x.exact};
  }

  Item Regroup(Item x) {
    Shape shape = x.value->shape;
    const int axis = OneIn(2) ? Axis(x.value) : Below(shape.size());
    const bool can_merge = axis + 1 < x.value->rank();
    if (can_merge && OneIn(2)) {
      shape[axis] = shape[axis] * shape[axis + 1];
      shape.erase(shape.begin() + axis + 1);
      // Work on merged axes, which are then taken apart again.
      if (OneIn(2) || (spare_rows_ && axis == 0)) {
        const Item y = Binary({b_.Reshape(x.value, shape), x.exact});
        return {b_.Reshape(y.value, x.value->shape), y.exact};
      }
    } else {
      const Expr factor = Pick<Expr>({1, 2, 2, 3, 4, length_});
      const std::optional<Expr> rest = ExactDiv(shape[axis], factor);
      if (!rest) return {};
      shape[axis] = *rest;
      shape.insert(shape.begin() + axis + (OneIn(3) ? 0 : 1), factor);
    }
    return {b_.Reshape(x.value, std::move(shape)), x.exact};
  }

  Item Cut(Item x) {
    const int axis = Axis(x.value);
    const Expr size = x.value->shape[axis];
    if (OneIn(3)) return {b_.Slice(x.value, axis, size - 1, size, -1), x.exact};
    if (OneIn(2)) return {b_.Slice(x.value, axis, 0, CeilDiv(size, 2), 2), x.exact};
    if (sizes_.Example(size) < 2) return {};
    const int start = Below(2);
    return {b_.Slice(x.value, axis, start, size - 1), x.exact};
  }

  Item Grow(Item x) {
    const int axis = Axis(x.value);
    Shape shape = x.value->shape;
    const Expr size = shape[axis];
    const int kind = Below(3);
    shape[axis] = kind == 0 ? size + 1 + Below(3) : size * 2;
    std::vector<Expr> index = Coords(shape);
    if (kind != 0) {
      index[axis] = kind == 1 ? FloorDiv(index[axis], 2) : Mod(index[axis], size);
      return {b_.View(x.value, std::move(shape), std::move(index)), x.exact};
    }
    const Expr at = index[axis] = index[axis] - Below(2);
    return {b_.View(x.value, std::move(shape), std::move(index), {at, size - 1 - at},
                    Number(Pick({0, 1}))),
            x.exact};
  }

  Item Join(Item x) {
    std::vector<Value> parts = {x.value};
    for (int more = Pick({1, 1, 2, 5, 9}); more > 0; --more) {
      const Item y = Partner(x);
      parts.insert(parts.begin() + Below(parts.size()), b_.Broadcast(y.value, x.value->shape));
      x.exact &= y.exact;
    }
    return {b_.Concat(std::move(parts), Axis(x.value)), x.exact};
  }

  // Indices within (-size, size), of a shape that broadcasts to that of `x`.
  Value Positions(Item x, const Expr& size) {
    const Item source = OneIn(2) ? x : Partner(x);
    if (!source.exact || !IsNonNegative(size - 1)) return nullptr;
    const Value numbers = Integers(source.value);
    return b_.Map(Fn::kRem, {numbers, b_.Cast(b_.Iota({}, size), numbers->dtype)});
  }

  static Index Except(const Shape& shape, int axis) {
    const std::vector<Expr> coords = Coords(shape);
    Index index(coords.begin(), coords.end());
    index[axis].reset();
    return index;
  }

  Item Lookup(Item x) {
    Shape shape = x.value->shape;
    const int axis = Axis(x.value);
    const bool embeds = OneIn(3);
    const Value positions = Positions(x, embeds ? 11 : shape[axis]);
    if (positions == nullptr) return {};
    if (!embeds) return {b_.Gather(x.value, shape, Except(shape, axis), {positions}), x.exact};
    const Value table = layers_.Weights({11, Pick({1, 3, 8})});
    shape.push_back(1);
    const Value rows = b_.Reshape(b_.Broadcast(positions, x.value->shape), shape);
    shape.back() = table->shape[1];
    return {b_.Gather(table, shape, {std::nullopt, Coords(shape).back()}, {rows}), true};
  }

  Item Update(Item x) {
    const int axis = Axis(x.value);
    const Shape& shape = x.value->shape;
    const Value positions = Positions(x, shape[axis]);
    if (positions == nullptr) return {};
    const Item y = Partner(x);
    // One update for each line along the axis cannot collide with another.
    const bool combines = OneIn(2);
    const auto trim = [&](Value v) {
      v = b_.Broadcast(v, shape);
      return combines ? v : b_.Slice(v, axis, 0, 1);
    };
    const Value updates = trim(y.value);
    const Value result =
        b_.Scatter(x.value, updates, Except(updates->shape, axis), {trim(positions)},
                   combines ? std::optional(Pick({Fn::kAdd, Fn::kMax})) : std::nullopt);
    return {b_.Map(Fn::kMax, {b_.Map(Fn::kMin, {result, Number(4)}), Number(-4)}),
            x.exact && y.exact};
  }

  Item Fold(Item x) {
    std::vector<int> axes = {Axis(x.value)};
    if (OneIn(2)) axes.push_back(Axis(x.value));
    const Fn fn = Pick({Fn::kAdd, Fn::kAdd, Fn::kMul, Fn::kMin, Fn::kMax});
    const Value terms = fn == Fn::kMul ? Squash(x.value) : x.value;
    const Value folded =
        OneIn(4) ? b_.Scan(fn, terms, axes[0]) : b_.Reduce(fn, terms, axes, OneIn(2));
    return {Squash(b_.Map(Fn::kMul, {folded, Number(0.125)}))};
  }

  Item Rows(Item x) { return {OneIn(2) ? b_.Softmax(x.value) : layers_.LayerNorm(x.value)}; }

  Item Product(Item x) {
    const Value v = x.value;
    const std::optional<int64_t> width = v->shape.back().AsConstant();
    if (v->rank() == 3 && width.value_or(0) > 0 && sizes_.Example(v->shape[1]) < 50 && OneIn(2)) {
      return {layers_.Attention(v, *width % 2 == 0 ? Pick({1, 2}) : 1)};
    }
    if (width && !OneIn(4)) {
      const int64_t columns = Pick({1, 3, 8, 16, 17, 32, 72});
      const Value y = layers_.Linear(v, columns, OneIn(2));
      return {OneIn(3) ? b_.Map(Fn::kMul, {y, layers_.Weights({columns})}) : y};
    }
    if (v->rank() < 2) return {};
    const Value scaled = b_.Map(Fn::kMul, {b_.Broadcast(Partner(x).value, v->shape), Number(0.1)});
    return {Squash(b_.MatMul(v, scaled, {.batch = v->rank() - 2}))};
  }

  Item Image(Item x) {
    const int64_t depth = x.value->rank() == 4 ? x.value->shape[1].AsConstant().value_or(0) : 0;
    if (depth == 0) return {};
    const int kernel = Pick({1, 2, 3, 3});
    const int stride = Pick({1, 1, 2});
    if (OneIn(5)) return {layers_.MaxPool(x.value, kernel, stride), x.exact};
    const int64_t groups = depth % 2 == 0 ? Pick({1, 1, 2}) : 1;
    Value y = OneIn(4)
                  ? layers_.Depthwise(x.value, kernel, stride)
                  : layers_.Conv(x.value, groups * Pick({1, 3, 8, 16}), kernel, stride, groups);
    if (OneIn(2)) y = layers_.BatchNorm(y);
    return {OneIn(2) ? layers_.Relu(y) : y};
  }

  Item Control(Item x) {
    const Value v = x.value;
    if (OneIn(6)) {
      const op::Host echo{
          "echo", [](std::span<const Tensor> in) { return std::vector(in.begin(), in.end()); }};
      return {b_.Add(op::Result{0}, {b_.Add(echo, {v}, v->dtype, {})}, v->dtype, v->shape),
              x.exact};
    }
    const int axis = Axis(v);
    if (x.exact && OneIn(4)) {
      std::vector<int> all(v->rank());
      std::iota(all.begin(), all.end(), 0);
      const Value positive = b_.Cast(b_.Map(Fn::kLess, {Number(0), v}), DType::kI64);
      const Value count =
          b_.Map(Fn::kRem, {b_.Reduce(Fn::kAdd, positive, all, false), b_.Scalar(DType::kI64, 4)});
      return {b_.Slice(v, axis, 0, Min(b_.ReadSize(count, 2, 0), v->shape[axis])), true};
    }
    // A recurrence along one axis.
    const Expr trips = v->shape[axis];
    if (sizes_.Example(trips) > 16 || !IsNonNegative(trips - 1)) return {};
    Shape step = v->shape;
    step[axis] = 1;
    const Expr counter = sizes_.NewSymbol(0, 0);
    GraphBuilder inner(&sizes_);
    const Value state = inner.Input(v->dtype, step);
    const Value slice = inner.Slice(inner.Input(v->dtype, v->shape), axis, counter, 1);
    const Value next = inner.Map(Fn::kSigmoid, {inner.Map(Fn::kAdd, {state, slice})});
    absl::StatusOr<Graph> body = inner.Finish({next, next});
    if (!body.ok()) return {b_.Fail(body.status())};
    const op::Loop loop{std::make_shared<Graph>(*std::move(body)), trips, counter.Symbols()[0], 1};
    const Value node = b_.Add(loop, {b_.Broadcast(Number(0), step), v}, v->dtype, {});
    if (OneIn(2)) return {b_.Add(op::Result{0}, {node}, v->dtype, step)};
    step.insert(step.begin(), trips);
    std::vector<int> order(step.size());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
    return {
        b_.Reshape(b_.Transpose(b_.Add(op::Result{1}, {node}, v->dtype, step), order), v->shape)};
  }

  std::mt19937_64 random_;
  Sizes sizes_;
  GraphBuilder b_{&sizes_};
  Layers layers_;
  Expr length_;
  bool spare_rows_ = false;
  std::vector<Item> pool_;
};

}  // namespace

absl::StatusOr<Graph> RandomGraph(uint64_t seed) { return Generator(seed).Generate(); }

}  // namespace inferd
