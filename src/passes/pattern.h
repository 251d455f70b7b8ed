#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/builder.h"

namespace outpace::passes {

// Matches any value. Where it appears twice in a pattern, both are the same value.
struct Capture {
  std::optional<Value> value;
  Value operator*() const { return *value; }
};

// Matches a constant with one number in every element.
struct Number {
  double value = 0;
  double operator*() const { return value; }
};

// A formula over maps. Captures, numbers and literals convert implicitly, so that it reads like one.
struct Pattern {
  enum class Form : uint8_t { capture, number, literal, map, spread };

  Pattern(Capture& any) : form(Form::capture), capture(&any) {}
  Pattern(Number& any) : form(Form::number), number(&any) {}
  Pattern(double value) : form(Form::literal), literal(value) {}
  Pattern(Form kind, Op function, std::vector<Pattern> parts)
      : form(kind), op(function), operands(std::move(parts)) {}

  Form form;
  Op op = Op::cast;
  std::vector<Pattern> operands;
  Capture* capture = nullptr;
  Number* number = nullptr;
  double literal = 0;
};

Pattern call(Op op, std::vector<Pattern> operands);
Pattern spread(Pattern inner);                   // `inner`, or a broadcast of it
Pattern named(Capture& whole, Pattern formula);  // also captures what `formula` matches

Pattern operator+(Pattern left, Pattern right);
Pattern operator-(Pattern left, Pattern right);
Pattern operator*(Pattern left, Pattern right);
Pattern operator/(Pattern left, Pattern right);

// Tries both orders of each commutative function's operands until `accept` agrees with the captures.
// A failed match leaves the captures as they were.
bool match(Value root, const Pattern& pattern, const std::function<bool()>& accept = {});

}  // namespace outpace::passes
