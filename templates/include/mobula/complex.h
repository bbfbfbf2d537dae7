// std::complex, for a source that names it or a call that has complex arrays.
//
// A CPU's compiler gets the standard library's. Our own compiler cannot read that, and a GPU cannot
// run it, so those get the class of complex_in_parts.h.
#ifndef MOBULA_COMPLEX_H_
#define MOBULA_COMPLEX_H_

#include <type_traits>

#include "atomic.h"
#include "base.h"
#include "math.h"
#if MOBULA_FOR_GPU || defined(MOBULA_IS_BEING_READ) || defined(MOBULA_COMPLEX_IN_PARTS)
#include "complex_in_parts.h"
#else
#include <complex>
#endif

namespace mobula_ops {

// A printed kernel sees a complex array as twice as many real numbers.
namespace gradient {
template <typename T>
MOBULA_INLINE T* parts(std::complex<T>* array) {
  return reinterpret_cast<T*>(array);
}
template <typename T>
MOBULA_INLINE const T* parts(const std::complex<T>* array) {
  return reinterpret_cast<const T*>(array);
}
}  // namespace gradient

// The reader inlines the functions in these namespaces, whatever their names are.
inline namespace of_complex {

// Each part is added atomically, but the two together are not.
template <typename T>
MOBULA_INLINE void atomic_add(std::common_type_t<std::complex<T>> value, std::complex<T>* address) {
#ifdef MOBULA_IS_BEING_READ
  T *const real = &address->real_, *const imag = &address->imag_;
#else
  T *const real = gradient::parts(address), *const imag = real + 1;
#endif
  mobula_ops::atomic_add<T>(value.real(), real);
  mobula_ops::atomic_add<T>(value.imag(), imag);
}

}  // namespace of_complex

namespace math {
inline namespace of_complex {

#define MOBULA_OF_COMPLEX(name)                       \
  template <typename T>                               \
  MOBULA_INLINE auto name(const std::complex<T>& z) { \
    return std::name(z);                              \
  }
MOBULA_OF_COMPLEX(abs)
MOBULA_OF_COMPLEX(exp)
MOBULA_OF_COMPLEX(log)
MOBULA_OF_COMPLEX(sqrt)
MOBULA_OF_COMPLEX(sin)
MOBULA_OF_COMPLEX(cos)
MOBULA_OF_COMPLEX(tanh)
#undef MOBULA_OF_COMPLEX

template <typename T>
MOBULA_INLINE std::complex<T> sigmoid(const std::complex<T>& z) {
  return (T(1) + std::tanh(z / T(2))) / T(2);
}
template <typename T>
MOBULA_INLINE std::complex<T> stop_gradient(const std::complex<T>& z) {
  return {math::stop_gradient(z.real()), math::stop_gradient(z.imag())};
}

}  // namespace of_complex
}  // namespace math
}  // namespace mobula_ops

#endif  // MOBULA_COMPLEX_H_
