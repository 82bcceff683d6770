#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace gr {

// The base of everything the library throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A graph, file, feed or option is wrong. The command line exits with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

// A run failed although its input was well formed. The command line exits with status 1.
class RunError : public Error {
 public:
  using Error::Error;
};

// A check met NaN or an infinity. The session adds the node that first made it.
class NumericsError : public RunError {
 public:
  using RunError::RunError;
};

// Trainer::Cancel() has stopped the training between two steps.
class Cancelled : public Error {
 public:
  Cancelled() : Error("the training was cancelled") {}
};

}  // namespace gr
#pragma GCC visibility pop
