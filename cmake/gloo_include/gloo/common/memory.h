// Gloo's TCP headers include this one, which Gloo does not install. They need only the layout of
// one class from it, that of a std::weak_ptr. An installed copy comes first in the search.
#pragma once

#include <memory>

namespace gloo {

template <typename T>
class NonOwningPtr;

template <typename T>
class WeakNonOwningPtr {
  std::weak_ptr<T> pointer_;
};

}  // namespace gloo
