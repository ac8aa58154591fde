// The C++ library's searches, as its headers spell them.
#include <algorithm>

extern "C" const float *std_find(const float *values, long n, float key) {
  return std::find(values, values + n, key);
}

extern "C" const double *std_mismatch(const double *a, const double *b, long n) {
  return std::mismatch(a, a + n, b).first;
}
