// The steps of a plan that a framework would otherwise take with functions of its own.
#include <type_traits>

template <typename T>
MOBULA_KERNEL clear_kernel(int64_t n, T* target) {
  parfor(n, [&](int64_t i) { target[i] = T(0); });
}

template <typename T>
MOBULA_KERNEL fill_kernel(int64_t n, T* target, acc_t<T> value) {
  parfor(n, [&](int64_t i) { target[i] = T(value); });
}

template <typename From, typename To>
MOBULA_KERNEL convert_kernel(int64_t n, const From* source, To* target) {
  parfor(n, [&](int64_t i) {
    target[i] = To(acc_t<From>(source[i]));
    if constexpr (std::is_integral_v<From> && std::is_integral_v<To>) {
      CHECK(From(target[i]) == source[i])
          << "A result does not fit in " << 8 * sizeof(To) << " bits.";
    }
  });
}

template <typename T>
MOBULA_KERNEL add_kernel(int64_t n, const T* term, acc_t<T>* total) {
  parfor(n, [&](int64_t i) { total[i] += acc_t<T>(term[i]); });
}
